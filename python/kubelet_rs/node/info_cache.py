"""What is slow to learn about the node: its machine, addresses and images. It also gives the runtime the pod CIDR."""

import asyncio
import contextlib
from collections.abc import Callable

from kubelet_rs.config.errors import ConfigError
from kubelet_rs.config.settings import Config
from kubelet_rs.generated.core import ContainerImage, NodeAddress
from kubelet_rs.generated.cri import UpdateRuntimeConfigRequest
from kubelet_rs.node.addresses import WatchedNetwork, find_addresses, given_ips, internal_addresses
from kubelet_rs.node.machine import Machine, read_machine, reserved_of
from kubelet_rs.node.status import image_list
from kubelet_rs.runtime.cri import Cri
from kubelet_rs.runtime.health import RuntimeHealth
from kubelet_rs.support.backoff import jitter
from kubelet_rs.support.logging import get_logger
from kubelet_rs.support.tasks import Waker
from kubelet_rs.support.threads import in_own_thread, in_thread
from kubelet_rs.transport.rpc import RpcError

log = get_logger(__name__)

_PERIOD, _RETRY, _TIMEOUT = 30.0, 5.0, 10.0


class InfoCache:
    machine: Machine
    """From `start` on."""

    def __init__(self, config: Config, cri: Cri, health: RuntimeHealth, *, with_images: bool) -> None:
        self._config, self._cri, self._health, self._with_images = config, cri, health, with_images
        self.addresses: list[NodeAddress] = []
        self.images: list[ContainerImage] | None = None
        self._network, self._address_error = WatchedNetwork(), ""
        self._wanted_cidr, self._told_cidr = config.pod_cidr, ""
        self._waker = Waker()

    def set_pod_cidr(self, cidr: str) -> None:
        cidr = cidr or self._config.pod_cidr
        if cidr != self._wanted_cidr:
            self._wanted_cidr = cidr
            self._waker.wake()

    async def start(self) -> None:
        """Raises ConfigError if more is reserved than the node has."""
        await self._read_machine()
        reserved = reserved_of(self._config, self.machine.capacity)
        for name, amount in self.machine.capacity.items():
            if reserved.get(name, 0) > amount:
                fields = "kubeReserved, systemReserved and evictionHard"
                raise ConfigError(f"{fields}: together they keep more {name} than the node has")
        with contextlib.suppress(TimeoutError):  # a dead name server must not hold up static pods
            async with asyncio.timeout(_TIMEOUT):
                await self._find_addresses()

    async def run(self, changed: Callable[[], None]) -> None:
        self._health.on_change(self._runtime_changed)
        while True:
            before, failed = (self.machine, self.addresses, self.images), False
            for step in (self._tell_cidr, self._list_images, self._read_machine, self._find_addresses):
                try:
                    await step()
                except (RpcError, OSError) as error:
                    log.v(
                        0 if self._health.answering else 2,
                        "Cannot read the node's addresses, resources or images; trying again",
                        err=error,
                    )
                    failed = True
            if before != (self.machine, self.addresses, self.images):
                changed()
            await self._waker.wait(_RETRY if failed or not self.addresses else jitter(_PERIOD, 0.04))

    def _runtime_changed(self) -> None:
        self._told_cidr = ""  # a runtime that was restarted may have forgotten it
        self._waker.wake()

    async def _tell_cidr(self) -> None:
        if (cidr := self._wanted_cidr) and cidr != self._told_cidr:
            request: UpdateRuntimeConfigRequest = {"runtime_config": {"network_config": {"pod_cidr": cidr}}}
            await self._cri.call("UpdateRuntimeConfig", request, timeout=_TIMEOUT)
            self._told_cidr = cidr
            self._health.check_soon()

    async def _list_images(self) -> None:
        if self._with_images:
            images = (await self._cri.call("ListImages", timeout=_PERIOD))["images"]
            self.images = image_list(images, self._config.node_status_max_images)

    async def _read_machine(self) -> None:
        self.machine = await in_thread(read_machine, self._config)

    async def _find_addresses(self) -> None:
        config, network = self._config, self._network
        try:
            found = await in_own_thread(lambda: find_addresses(config.node_name, config.node_ip, network.current()))
            self._address_error = ""
        except (OSError, ValueError) as error:
            if self._address_error != str(error):
                log.error("Cannot find the node's address", err=error)
            found, self._address_error = self.addresses, str(error)
        if not found and config.cloud_provider and (given := given_ips(config.node_ip)):
            # The provider may know it as an address that is translated to one of ours.
            found = internal_addresses(given)
        self.addresses = found
