"""The DRA drivers that have registered.

Each endpoint has a task that follows its connection; a driver has two endpoints during a rolling update. When a driver
has had no connection for half a minute, its ResourceSlices are deleted, so that no more pods are scheduled for it.
"""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kubelet_rs.apiserver.client import ApiClient, ApiError
from kubelet_rs.apiserver.paths import ApiPath
from kubelet_rs.apiserver.watch import list_all
from kubelet_rs.generated import dra
from kubelet_rs.generated.dra_health import NodeWatchResourcesRequest, NodeWatchResourcesResponse
from kubelet_rs.generated.resource import ResourceSlice
from kubelet_rs.plugins.errors import PluginError
from kubelet_rs.plugins.rpc import Method, Reply, Request
from kubelet_rs.resources.dra.health import DeviceHealth
from kubelet_rs.resources.errors import ResourceError
from kubelet_rs.support import metrics
from kubelet_rs.support.backoff import Backoff
from kubelet_rs.support.logging import get_logger
from kubelet_rs.support.tasks import Scope, Waker, finish
from kubelet_rs.transport.rpc import Channel, RpcError

log = get_logger(__name__)

CALL_TIMEOUT = 45.0
ABSENCE_TIMEOUT = 30.0
_V1, _V1BETA1 = (f"k8s.io.kubelet.pkg.apis.dra.{version}.DRAPlugin" for version in ("v1", "v1beta1"))
_PREPARE = Method(_V1, "NodePrepareResources", dra.NodePrepareResourcesRequest, dra.NodePrepareResourcesResponse)
_UNPREPARE = Method(
    _V1, "NodeUnprepareResources", dra.NodeUnprepareResourcesRequest, dra.NodeUnprepareResourcesResponse
)
_WATCH = Method("v1.DRAResourceHealth", "NodeWatchResources", NodeWatchResourcesRequest, NodeWatchResourcesResponse)
_WATCH_V1ALPHA1 = _WATCH.of("v1alpha1.DRAResourceHealth")
_WATCH_RETRY = 5.0


class _Service(NamedTuple):
    prepare: Method[dra.NodePrepareResourcesRequest, dra.NodePrepareResourcesResponse]
    unprepare: Method[dra.NodeUnprepareResourcesRequest, dra.NodeUnprepareResourcesResponse]


_SERVICES = {
    "v1.DRAPlugin": _Service(_PREPARE, _UNPREPARE),
    "v1beta1.DRAPlugin": _Service(_PREPARE.of(_V1BETA1), _UNPREPARE.of(_V1BETA1)),
}

BUCKETS = [0.1 * 400 ** (step / 14) for step in range(15)]
_seconds = metrics.histogram(
    "dra_grpc_operations_duration_seconds",
    "Length of calls to DRA drivers.",
    *("driver_name", "grpc_status_code", "method_name"),
    buckets=BUCKETS,
)


@dataclass(slots=True)
class _Endpoint:
    channel: Channel
    service: _Service
    watch: Method[NodeWatchResourcesRequest, NodeWatchResourcesResponse]
    reporting: bool = False
    connected: bool = False
    follower: asyncio.Task[None] | None = None


class DraDrivers:
    """A PluginHandler."""

    def __init__(
        self, node_name: str, client: ApiClient | None, arrived: Callable[[], None], health: DeviceHealth | None
    ) -> None:
        """Without `health`, no driver is asked for the health of its devices."""
        self._health = health
        self._node_name, self._client, self._arrived = node_name, client, arrived
        self._endpoints: dict[str, dict[str, _Endpoint]] = {}
        """By driver and socket, oldest first."""
        self._lost_at: dict[str, float] = {}
        self._swept = False
        """Whether the slices of drivers that did not register after this start have been deleted."""
        self._tasks, self._due = Scope("dra"), Waker()

    async def register(self, name: str, endpoint: str, versions: Sequence[str]) -> None:
        if not (service := next((each for version, each in _SERVICES.items() if version in versions), None)):
            raise PluginError(f"none of the services {', '.join(versions)} is supported; use {' or '.join(_SERVICES)}")
        if not name or endpoint in self._endpoints.get(name, ()):
            raise PluginError(f'the driver "{name}" has no name, or is registered already at {endpoint}')
        watch = _WATCH if "v1.DRAResourceHealth" in versions else _WATCH_V1ALPHA1
        self._endpoints.setdefault(name, {})[endpoint] = new = _Endpoint(Channel(f"unix://{endpoint}"), service, watch)
        new.follower = self._tasks.spawn(self._follow(name, new), name)

    async def deregister(self, name: str, endpoint: str) -> None:
        old = self._endpoints[name].pop(endpoint)
        if not self._endpoints[name]:
            del self._endpoints[name]
        if old.follower:
            old.follower.cancel()
        self._note_loss(name)
        self._stopped_reporting(name, old)

    async def _follow(self, name: str, endpoint: _Endpoint) -> None:
        try:
            while True:
                self._note_loss(name)
                await endpoint.channel.until_connected(True)
                endpoint.connected = True
                self._arrived()
                watch = self._tasks.spawn(self._watch_health(name, endpoint), f"{name}/health")
                try:
                    await endpoint.channel.until_connected(False)
                finally:
                    watch.cancel()
                endpoint.connected = False
                self._stopped_reporting(name, endpoint)
                log.v(2, "Lost the connection to a DRA driver", driver=name)
        finally:
            await finish(endpoint.channel.close())

    async def _watch_health(self, name: str, endpoint: _Endpoint) -> None:
        while self._health:
            try:
                async for report in endpoint.watch.stream(endpoint.channel, {}):
                    endpoint.reporting = True
                    self._health.update(name, report["devices"])
            except RpcError as error:
                log.v(2, "A DRA driver does not report the health of its devices", driver=name, err=error)
                if error.code == "UNIMPLEMENTED":
                    return
            self._stopped_reporting(name, endpoint)
            await asyncio.sleep(_WATCH_RETRY)

    def _stopped_reporting(self, name: str, endpoint: _Endpoint) -> None:
        was_reporting, endpoint.reporting = endpoint.reporting, False
        if (
            self._health
            and was_reporting
            and not any(each.reporting for each in self._endpoints.get(name, {}).values())
        ):
            self._health.forget(name)

    def _note_loss(self, name: str) -> None:
        self._lost_at[name] = time.monotonic()
        self._due.wake()

    def require(self, driver: str) -> _Endpoint:
        """The newest endpoint that works. Raises ResourceError."""
        if not (endpoints := list(self._endpoints.get(driver, {}).values())):
            raise ResourceError(f"DRA driver {driver} is not registered")
        return max(reversed(endpoints), key=lambda each: each.connected)

    async def prepare(self, driver: str, claims: list[dra.Claim]) -> dict[str, dra.NodePrepareResourceResponse]:
        """The results by the claim's UID. Raises ResourceError."""
        method, request = self.require(driver).service.prepare, dra.NodePrepareResourcesRequest(claims=claims)
        return (await self._call(driver, method, request))["claims"]

    async def unprepare(self, driver: str, claims: list[dra.Claim]) -> dict[str, dra.NodeUnprepareResourceResponse]:
        method, request = self.require(driver).service.unprepare, dra.NodeUnprepareResourcesRequest(claims=claims)
        return (await self._call(driver, method, request))["claims"]

    async def _call(self, driver: str, method: Method[Request, Reply], request: Request) -> Reply:
        endpoint, began, code = self.require(driver), time.monotonic(), "OK"
        try:
            return await method.call(endpoint.channel, request, CALL_TIMEOUT)
        except RpcError as error:
            code = error.code.title().replace("_", "")
            log.error("A call to a DRA driver failed", driver=driver, method=method.name, err=error)
            raise ResourceError(f"{method.name} of DRA driver {driver}: {error}") from None
        except asyncio.CancelledError:
            code = "Canceled"
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            raise ResourceError(f"{method.name} of DRA driver {driver}: the driver has gone") from None
        finally:
            _seconds.labels(driver, code, method.path).observe(time.monotonic() - began)

    async def run(self) -> None:
        backoff = Backoff(1, 300)
        try:
            await asyncio.sleep(ABSENCE_TIMEOUT)
            while True:
                try:
                    wait = await self._delete_slices(self._client) if self._client else None
                    backoff.reset()
                except ApiError as error:
                    log.v(2, "Cannot delete the ResourceSlices of absent drivers", err=error)
                    wait = None if error.status == 404 else backoff.next()
                await self._due.wait(wait)
        finally:
            await self._tasks.close()

    def _is_overdue(self, driver: str) -> bool:
        if any(each.connected for each in self._endpoints.get(driver, {}).values()):
            return False
        lost_at = self._lost_at.get(driver)
        return not self._swept if lost_at is None else time.monotonic() >= lost_at + ABSENCE_TIMEOUT

    async def _delete_slices(self, client: ApiClient) -> float | None:
        """Returns how soon another driver may be overdue."""
        began, mine = time.monotonic(), ApiPath(ResourceSlice).where("spec.nodeName", self._node_name)
        slices, _ = await list_all(client, mine)
        for driver in {item["spec"]["driver"] for item in slices}:
            if self._is_overdue(driver):
                log.error("A DRA driver is away; its ResourceSlices are deleted", driver=driver)
                await client.delete(mine.where("spec.driver", driver))
        self._swept = True
        self._lost_at = {name: at for name, at in self._lost_at.items() if at + ABSENCE_TIMEOUT > began}
        return min((at + ABSENCE_TIMEOUT - time.monotonic() for at in self._lost_at.values()), default=None)
