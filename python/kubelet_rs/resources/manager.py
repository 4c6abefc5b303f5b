"""The one door through which a pod's worker reaches all kinds of allocated resource.

What the state files hold at the start is kept until the pod is released, however long its source stays silent. Only a
pod of which the runtime has nothing is dropped at once.
"""

import asyncio
import os
from collections.abc import Collection

from kubelet_rs.apiserver.client import ApiClient
from kubelet_rs.config.settings import Config
from kubelet_rs.generated.core import Container, Pod, ResourceStatus
from kubelet_rs.generated.cri import ContainerConfig, LinuxContainerResources, UserNamespace
from kubelet_rs.model.paths import DEVICE_PLUGINS
from kubelet_rs.model.pods import subject, uid_of
from kubelet_rs.model.resources import container_amounts, is_pinnable
from kubelet_rs.model.views import AdmissionRejection, NodeView, PodIndex, Wake
from kubelet_rs.plugins.registry import PluginHandler
from kubelet_rs.resources import lifetimes
from kubelet_rs.resources.device_manager.container_config import add_cdi_devices, apply_allocations
from kubelet_rs.resources.device_manager.manager import Advertise, DeviceManager, decode_allocation
from kubelet_rs.resources.dra.manager import DraManager, has_claims
from kubelet_rs.resources.errors import ResourceError
from kubelet_rs.resources.pod_resources import PodResourcesServer
from kubelet_rs.resources.policies import SYSFS
from kubelet_rs.resources.topology_manager.hints import ANYWHERE
from kubelet_rs.resources.topology_manager.manager import TopologyManager
from kubelet_rs.resources.user_namespaces import UserNamespaceManager
from kubelet_rs.runtime.cri import Cri
from kubelet_rs.runtime.health import RuntimeHealth
from kubelet_rs.runtime.lists import decode_listings, list_everything
from kubelet_rs.support.backoff import Backoff
from kubelet_rs.support.events import Recorder
from kubelet_rs.support.logging import get_logger
from kubelet_rs.support.threads import in_thread
from kubelet_rs.transport.rpc import RpcError

log = get_logger(__name__)


class Resources:
    def __init__(
        self,
        config: Config,
        *,
        client: ApiClient | None,
        cri: Cri,
        health: RuntimeHealth,
        node: NodeView,
        index: PodIndex,
        recorder: Recorder,
        advertise: Advertise,
        retry: Wake,
        device_directory: str = DEVICE_PLUGINS,
        sysfs: str = SYSFS,
    ) -> None:
        """`retry` is told of a pod whose failed step may now succeed, or whose devices have changed in health."""
        self._config, self._cri, self._health = config, cri, health
        self._node, self._index, self._recorder = node, index, recorder
        self._devices = DeviceManager(device_directory, node, index, recorder, advertise, retry)
        self._claims = DraManager(config, client, retry)
        self._topology_manager = TopologyManager(config, cri, index, self._devices, sysfs)
        self._user_namespaces = UserNamespaceManager(config, cri)
        self.plugin_handlers: dict[str, PluginHandler] = {"DevicePlugin": self._devices.plugins}
        if config.gate("DynamicResourceAllocation"):
            self.plugin_handlers["DRAPlugin"] = self._claims.drivers

    async def start(self) -> None:
        """Raises ConfigError for a policy that does not suit the machine, and OSError for an unreadable file."""
        await self._topology_manager.load(self._node)
        for part in (self._devices, self._claims, self._user_namespaces):
            await part.load()
        if holders := {*self._topology_manager.holders(), *self._devices.held, *self._claims.pods()}:
            stale = holders - await self._in_runtime(holders)
            for uid in stale:
                self.release(uid)
            directory, claimants = self._config.paths.pod, stale & self._claims.pods()
            self._claims.abandoned = await in_thread(lambda: {u for u in claimants if not os.path.isdir(directory(u))})

    async def _in_runtime(self, uids: Collection[str]) -> set[str]:
        async def known() -> Collection[str]:
            return uids

        backoff = Backoff(0.2, 5)
        while True:
            try:
                return set(await decode_listings(*await list_everything(self._cri, known)))
            except RpcError as error:
                log.error("Cannot ask the runtime which pods still hold resources", err=error)
            await backoff.sleep()

    async def run(self) -> None:
        topology, devices, claims = self._topology_manager, self._devices, self._claims
        work = [devices.plugins.run(), PodResourcesServer(self._config, self._index, topology, devices, claims).run()]
        work += [file.run() for file in (*topology.files, devices.file, claims.file)]
        if "DRAPlugin" in self.plugin_handlers:
            work += [claims.drivers.run(), claims.unprepare_abandoned(), claims.health.run(), claims.health.file.run()]
        if topology.cpus:
            work.append(topology.reconciler.run())
        async with asyncio.TaskGroup() as loops:
            for each in work:
                loops.create_task(each, name=f"resources/{getattr(each, '__qualname__', 'loop')}")

    def device_plugin_problem(self) -> str:
        """For /healthz."""
        return self._devices.plugins.problem()

    async def await_plugins(self, pod: Pod) -> None:
        """Before its amounts are judged: gives a device plugin that is away, as after a reboot, time to come back."""
        await self._devices.await_plugins(pod)

    async def admit(self, pod: Pod, *, adopted: bool) -> AdmissionRejection | None:
        """Allocate for a pod. An `adopted` one runs already, and is never refused."""
        if adopted:
            await self._topology_manager.adopt(pod)
            if pod["spec"].get("hostUsers") is False:
                await self._user_namespaces.adopt(uid_of(pod))
            return None
        try:
            await self._topology_manager.place(pod)
        except ResourceError as error:
            return error.rejection()
        return None

    async def prepare(self, pod: Pod) -> None:
        """Called before each sandbox is made. Raises ResourceError."""
        if pod["spec"].get("hostUsers") is False and self._config.gate("UserNamespacesSupport"):
            await self._user_namespaces.reserve(uid_of(pod))
        if has_claims(pod):
            await self._claims.prepare(pod)

    def user_namespace(self, pod: Pod, runtime_handler: str) -> UserNamespace:
        """CRI's UserNamespace. Raises ResourceError."""
        if pod["spec"].get("hostUsers") is not False:
            return {"mode": "NODE"}
        if not self._config.gate("UserNamespacesSupport"):
            raise ResourceError("spec.hostUsers: false needs the feature gate UserNamespacesSupport")
        if not self._health.supports(runtime_handler, "user_namespaces"):
            raise ResourceError(f'RuntimeClass handler "{runtime_handler}" does not support user namespaces')
        return self._user_namespaces.mapping(pod)

    async def device_variables(self, pod: Pod, container: Container) -> dict[str, str]:
        """Those that device plugins give it. Call it before `amend`. Raises ResourceError."""
        devices = self._devices
        if devices.lacks(pod, container):
            async with devices.locked(pod):
                await devices.allocate(pod, container, ANYWHERE)
            if missing := devices.lacks(pod, container):
                raise ResourceError(f"no device plugin offers {missing}")
        replies = (decode_allocation(*each) for each in devices.of(uid_of(pod), container["name"]).items())
        return {name: value for reply in reversed(list(replies)) for name, value in reply["envs"].items()}

    async def amend(self, pod: Pod, container: Container, config: ContainerConfig) -> None:
        """Add a container's devices to its CRI ContainerConfig, and save its allocations. Raises ResourceError."""
        apply_allocations(config, await self._devices.before_start(pod, container))
        if has_claims(pod):
            add_cdi_devices(config, await self._claims.cdi_devices(pod, container))
        await self._topology_manager.flush(uid_of(pod))

    def amend_limits(self, pod: Pod, container: Container, resources: LinuxContainerResources) -> None:
        """Edits CRI's LinuxContainerResources. Call it just before they are sent: any new pod may take shared CPUs."""
        self._topology_manager.confine(uid_of(pod), container["name"], resources)

    def device_health(self, pod: Pod) -> dict[str, list[ResourceStatus]]:
        """The allocatedResourcesStatus of each container that has one."""
        uid = uid_of(pod)
        if not (uid in self._devices.held or has_claims(pod)) or not self._config.gate("ResourceHealthStatus"):
            return {}
        found = {name: self._devices.health(uid, name) + more for name, more in self._claims.health_of(pod).items()}
        return {name: statuses for name, statuses in found.items() if statuses}

    def resize_obstacle(self, pod: Pod, resized: Pod) -> str:
        """Why a resize can never be made, if its allocations forbid it."""
        policies = {
            "cpu": self._topology_manager.cpus and 'CPU Manager policy "static"',
            "memory": self._topology_manager.memory and 'Memory Manager policy "Static"',
        }
        for name, policy in policies.items():
            if policy and is_pinnable(pod):
                before, after = (
                    [container_amounts(container, "requests").get(name) for container in lifetimes.in_start_order(each)]
                    for each in (pod, resized)
                )
                if before != after:
                    return f"Resize is infeasible for Guaranteed Pods alongside {policy}"
        return ""

    def release(self, uid: str) -> None:
        """The pod's containers have stopped for good, so the next pod may have what it held."""
        self._topology_manager.release(uid)
        self._devices.release(uid)

    async def unprepare(self, uid: str) -> None:
        """Undo `prepare`, also for a pod that an earlier kubelet prepared. Raises ResourceError."""
        await self._user_namespaces.release(uid)
        try:
            await self._claims.unprepare(uid)
        except ResourceError as error:
            if view := self._index.get(uid):
                message = f"Failed to unprepare dynamic resources: {error}"
                self._recorder.warning(subject(view.pod), "FailedUnprepareDynamicResources", message)
            raise
