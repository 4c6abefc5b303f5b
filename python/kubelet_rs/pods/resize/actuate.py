"""In-place resize: from the size that is allocated to the size that the containers have."""

from typing import NamedTuple

from kubelet_rs.cgroups.errors import CgroupError
from kubelet_rs.cgroups.manager import Cgroups
from kubelet_rs.generated.core import Container, Pod, ResourceRequirements
from kubelet_rs.generated.cri import LinuxContainerResources, UpdatePodSandboxResourcesRequest
from kubelet_rs.model.pods import find_container, started_containers
from kubelet_rs.model.quantity import amount
from kubelet_rs.model.runtime import RuntimeContainer
from kubelet_rs.pods.resize.allocation import Allocation
from kubelet_rs.pods.resize.metrics import timed_resize
from kubelet_rs.pods.resize.size import RESIZABLE, ContainerSize, Size, size_of, with_size
from kubelet_rs.pods.sync.actions import ActionError
from kubelet_rs.pods.sync.concurrency import Queues
from kubelet_rs.pods.sync.observed import Observed
from kubelet_rs.pods.sync.plan import Stop
from kubelet_rs.pods.sync.state import SyncState
from kubelet_rs.resources.errors import ResourceError
from kubelet_rs.resources.manager import Resources
from kubelet_rs.runtime.cri import Cri
from kubelet_rs.transport.rpc import RpcError


class Change(NamedTuple):
    container: Container
    run: RuntimeContainer
    old: ContainerSize
    new: ContainerSize

    def differs(self, resource: str) -> bool:
        return self.old.amounts(resource) != self.new.amounts(resource)

    def grows(self) -> bool:
        return any(self.new.amounts(resource) > self.old.amounts(resource) for resource in RESIZABLE)


def changes(pod: Pod, observed: Observed) -> list[Change]:
    """Of the running containers."""
    found, pod_level = [], pod["spec"].get("resources", {})
    for container in started_containers(pod):
        run, wanted = observed.last(container["name"]), ContainerSize(container.get("resources", {}), pod_level)
        if run and run.running and (actual := observed.actuated.get(run.name, wanted)) != wanted:
            found.append(Change(container, run, actual, wanted))
    return found


def restarts(pending: list[Change]) -> list[Stop]:
    """The containers whose resize policy asks for a restart."""
    return [
        Stop(change.run, f"Container {change.run.name} resize requires restart", "change")
        for change in pending
        if any(
            policy["restartPolicy"] == "RestartContainer" and change.differs(policy["resourceName"])
            for policy in change.container.get("resizePolicy", ())
        )
    ]


def _larger(old: ResourceRequirements, new: ResourceRequirements) -> ResourceRequirements:
    """No limit is the largest."""
    requests, limits = dict(new.get("requests", {})), dict(new.get("limits", {}))
    for resource in RESIZABLE:
        for quantities, before in ((requests, old.get("requests", {})), (limits, old.get("limits", {}))):
            if resource in quantities and amount(resource, before.get(resource, 0)) > amount(
                resource, quantities[resource]
            ):
                quantities[resource] = before[resource]
        if resource not in old.get("limits", {}):
            limits.pop(resource, None)
    return {"requests": requests, "limits": limits}


def envelope(old: Size, new: Size) -> Size:
    """A size that holds both, for the pod's cgroup while its containers change.

    A pod-level memory limit is the new one already: if the pod uses more, the resize must fail with nothing changed.
    """
    containers = {name: _larger(old.containers[name], own) for name, own in new.containers.items()}
    pod_level = _larger(old.pod_level, new.pod_level) if new.pod_level else {}
    if memory := new.pod_level.get("limits", {}).get("memory"):
        pod_level["limits"]["memory"] = memory
    return Size(containers, pod_level)


def in_steps(old: LinuxContainerResources, new: LinuxContainerResources) -> list[LinuxContainerResources]:
    """The runtime sets a quota first, which the old burst may forbid. It keeps a burst that is not mentioned."""
    if "cpu.max.burst" in old.get("unified", ()):
        new = new | {"unified": {"cpu.max.burst": "0"} | new["unified"]}
    if "cpu.max.burst" in new["unified"] and old.get("cpu_quota", 0) > new["cpu_quota"]:
        return [new | {"cpu_quota": old["cpu_quota"]}, new]
    return [new]


def _settings(limits: LinuxContainerResources) -> list[int]:
    """Those that a resize changes. Both 0 and -1 are no limit."""
    values = limits.get("cpu_shares", 0), limits.get("cpu_quota", 0), limits.get("memory_limit_in_bytes", 0)
    return [max(value, 0) for value in values]


class Actuator:
    def __init__(self, cri: Cri, cgroups: Cgroups, resources: Resources, queues: Queues) -> None:
        self._cri, self._cgroups, self._resources, self._queues = cri, cgroups, resources, queues

    def _limits(self, pod: Pod, container: Container) -> LinuxContainerResources:
        limits = self._cgroups.container_resources(pod, container)
        self._resources.amend_limits(pod, container, limits)
        return limits

    def has_size(self, pod: Pod, run: RuntimeContainer, size: ContainerSize) -> bool:
        """False also if the runtime does not tell."""
        sized = with_size(pod, size_of(pod).updated(Size({run.name: size.own}, size.pod_level)))
        if not (run.resources and (container := find_container(sized, run.name))):
            return False
        return _settings(self._limits(sized, container)) == _settings(run.resources)

    async def resize(self, pod: Pod, state: SyncState, allocation: Allocation, pending: list[Change]) -> None:
        """The pod's cgroup grows first and shrinks last, and containers that shrink make room for those that grow."""
        try:
            with state.timeline.stage("resize"), timed_resize():
                await allocation.saved()
                async with self._queues.container_slot(pod, state.timeline):
                    for change in pending:
                        await self._check_memory(change)
                    await self._prepare_pod(pod, state, allocation.actuated_size)
                    for change in sorted(pending, key=Change.grows):
                        await self._update(pod, state, change)
                        allocation.container_actuated(pod, change.run.name, change.new.own)
                    await self._cgroups.ensure_pod(pod)
                allocation.pod_actuated(pod)
                await allocation.saved()
        except (CgroupError, ResourceError, RpcError) as error:
            allocation.failed(pod, str(error))
            raise ActionError("", str(error)) from None

    async def _check_memory(self, change: Change) -> None:
        """Lowering a limit below what is in use would have the kernel kill the container."""
        (_, before), (_, limit) = change.old.amounts("memory"), change.new.amounts("memory")
        if limit and (not before or limit < before):
            stats = (await self._cri.call("ContainerStats", {"container_id": change.run.id}))["stats"]
            if not (stats and (memory := stats["memory"]) and (used := memory["working_set_bytes"])):
                raise CgroupError(f'cannot decrease memory limits: missing container "{change.run.name}" memory usage')
            if used["value"] >= limit:
                what = f'container "{change.run.name}" memory limit ({limit})'
                cause = f"attempting to set {what} below current usage ({used['value']})"
                raise CgroupError(f"cannot decrease memory limits: {cause}")

    async def _prepare_pod(self, pod: Pod, state: SyncState, old: Size) -> None:
        await self._tell_sandbox(pod, state)
        try:
            await self._cgroups.ensure_pod(with_size(pod, envelope(old, size_of(pod))))
        except CgroupError:
            await self._tell_sandbox(with_size(pod, old), state)
            raise

    async def _tell_sandbox(self, pod: Pod, state: SyncState) -> None:
        """A runtime that sizes a virtual machine needs to know, and any runtime may veto the resize."""
        if (sandbox := state.cache.runtime.sandbox) and sandbox.ready:
            overhead, resources = self._cgroups.sandbox_resources(pod)
            request: UpdatePodSandboxResourcesRequest = {
                "pod_sandbox_id": sandbox.id,
                "overhead": overhead,
                "resources": resources,
            }
            try:
                await self._cri.call("UpdatePodSandboxResources", request)
            except RpcError as error:
                # Some releases of containerd 2 have the method, and answer it with a plain error.
                if error.code != "UNIMPLEMENTED" and "not implemented" not in error.details:
                    raise

    async def _update(self, pod: Pod, state: SyncState, change: Change) -> None:
        if not any(map(change.differs, RESIZABLE)):
            return
        try:
            for step in in_steps(change.run.resources or {}, self._limits(pod, change.container)):
                await self._cri.call("UpdateContainerResources", {"container_id": change.run.id, "linux": step})
        finally:
            state.cache.container_changed(change.run.id, change.run.sandbox_id)
