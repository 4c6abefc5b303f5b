"""The cgroup tree of the pods: kubepods, its QoS classes, and one cgroup for each pod.

Each pod's worker calls `ensure_pod` and `remove_pod` for its own pod, and the work runs in a thread, since the
kernel's cgroup lock can be held for long. One loop keeps the classes' shares in step with the pods, in batches.
The runtime makes the containers' cgroups, from the values that `container_resources` gives.
"""

import asyncio
import contextlib
import dataclasses
import os
from collections import Counter
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from kubelet_rs.cgroups.cgroupfs import Cgroupfs, processes
from kubelet_rs.cgroups.errors import CgroupError
from kubelet_rs.cgroups.host import Host, own_cgroup, probe_host
from kubelet_rs.cgroups.limits import MIN_SHARES, Limits, Policy
from kubelet_rs.cgroups.names import QOS_CLASSES, Name, Names
from kubelet_rs.config.settings import Config
from kubelet_rs.generated.core import Container, Pod
from kubelet_rs.generated.cri import LinuxContainerResources
from kubelet_rs.model.pods import uid_of
from kubelet_rs.model.resources import Amounts, Qos, pod_amounts, qos_class
from kubelet_rs.model.views import NodeView, PodIndex
from kubelet_rs.support import metrics
from kubelet_rs.support.logging import get_logger
from kubelet_rs.support.tasks import Waker
from kubelet_rs.support.threads import in_own_thread, in_thread
from kubelet_rs.support.yielding import paced

__all__ = ["CgroupError", "Cgroups"]

P = ParamSpec("P")
T = TypeVar("T")

BATCH_SECONDS, RETRY_SECONDS, SYSTEM_CGROUPS_PERIOD = 0.5, 60.0, 300.0

log = get_logger(__name__)
_seconds = metrics.histogram(
    "kubelet_cgroup_manager_duration_seconds", "Length of operations on cgroups.", "operation_type"
)
_version = metrics.gauge("kubelet_cgroup_version", "The cgroup version of the node.")
_memory_min = metrics.gauge("kubelet_memory_qos_node_memory_min_bytes", "Memory that Guaranteed pods have for certain.")
_memory_low = metrics.gauge(
    "kubelet_memory_qos_node_memory_low_bytes", "Memory that Burstable pods are the last to lose."
)


class Cgroups:
    def __init__(self, config: Config, driver: str, node: NodeView, index: PodIndex, host: Host | None = None) -> None:
        self._config, self._index = config, index
        self.driver, self.host = driver, host or probe_host()
        self.names = Names(config.cgroup_root, systemd=driver == "systemd")
        self._policy = Policy(config, self.host, node)
        if driver == "systemd":
            from kubelet_rs.cgroups.systemd import Systemd

            self._tree: Cgroupfs = Systemd(self.host.hierarchy, self.names)
        else:
            self._tree = Cgroupfs(self.host.hierarchy, self.names)
        self._changed, self._systemd_calls = Waker(), asyncio.Semaphore(4)
        self._pods: dict[str, tuple[Name, Limits]] = {}
        self._requests: dict[str, tuple[Qos, Amounts]] = {}
        self._sums: dict[Qos, Counter[str]] = {qos: Counter() for qos in QOS_CLASSES}
        self._stale: set[str] = set()
        self._applied: dict[str, Limits] = {}
        self._reclaiming: asyncio.Task[None] | None = None

    async def _attempt(self, operation: str, call: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        try:
            with _seconds.labels(operation).time():
                if self.driver != "systemd":
                    return await in_thread(call, *args, **kwargs)
                async with self._systemd_calls:  # it answers none while it reloads, and the shared threads are few
                    return await in_own_thread(call, *args, **kwargs)
        except OSError as error:
            raise CgroupError(f"cannot {operation} a cgroup: {error}") from error

    async def start(self) -> None:
        self.check()
        _version.set(2 if self.host.hierarchy.v2 else 1)
        if self._config.kubelet_cgroups:
            try:
                await self._attempt("join", self._tree.move, os.getpid(), self._config.kubelet_cgroups)
            except CgroupError as error:  # on v2, no process can join a cgroup that hands its controllers down
                log.error("The agent stays outside kubeletCgroups", cgroup=self._config.kubelet_cgroups, err=error)
        if not self._config.cgroups_per_qos:
            return
        await self._attempt("create", self._make_classes)
        for kind, cgroup, quantities in (
            ("kube", self._config.kube_reserved_cgroup, self._config.kube_reserved),
            ("system", self._config.system_reserved_cgroup, self._config.system_reserved),
        ):
            enforced = {f"{kind}-reserved", f"{kind}-reserved-compressible"} & {*self._config.enforce_node_allocatable}
            if not enforced:
                continue
            name = self.names.reserved(cgroup)
            if not name or not self._tree.exists(name):
                raise CgroupError(f'{kind}ReservedCgroup: the cgroup "{cgroup}" does not exist, or is the root')
            limits = self._policy.reservation(quantities, cpu_only=f"{kind}-reserved" not in enforced)
            await self._attempt("update", self._tree.update, name, limits)
        await self._apply({"node": (self.names.pods, self._policy.all_pods())})

    def check(self) -> None:
        hierarchy = self.host.hierarchy
        needed = ("cpu", "memory") if hierarchy.v2 else ("cpu", "cpuacct", "memory")
        if missing := [controller for controller in needed if controller not in hierarchy.mounts]:
            raise CgroupError(f"/sys/fs/cgroup lacks these controllers: {', '.join(missing)}")
        if self._config.fail_cgroup_v1 and not hierarchy.v2:
            raise CgroupError("failCgroupV1: this node has cgroup v1")
        if self._config.cgroups_per_qos and not self._tree.exists(self.names.root):
            raise CgroupError(f"cgroupRoot: the cgroup {self.names.path(self.names.root)} does not exist")

    def _make_classes(self) -> None:
        self._tree.ensure(self.names.pods, Limits())
        self._tree.ensure(self.names.qos("Burstable"), Limits())
        self._tree.ensure(self.names.qos("BestEffort"), Limits(MIN_SHARES))

    def pod_changed(self, uid: str) -> None:
        """It has become active, has stopped, or has other requests."""
        self._stale.add(uid)
        self._changed.wake()

    async def run(self) -> None:
        while True:
            await asyncio.sleep(BATCH_SECONDS)
            settled = not self._config.cgroups_per_qos or await self._apply(await self._class_limits())
            if self._config.system_cgroups:
                await in_thread(self._move_system_processes)
            idle = SYSTEM_CGROUPS_PERIOD if self._config.system_cgroups else None
            await self._changed.wait(idle if settled else RETRY_SECONDS)

    async def _class_limits(self) -> dict[str, tuple[Name, Limits]]:
        stale, self._stale = self._stale, set()
        async for uid in paced(stale):
            if before := self._requests.pop(uid, None):
                self._sums[before[0]].subtract(before[1])
            if (view := self._index.get(uid)) and view.active:
                qos, amounts = self._requests[uid] = qos_class(view.pod), pod_amounts(view.pod, "requests")
                self._sums[qos].update(amounts)
        if self._policy.protects_memory:
            _memory_min.set(self._sums["Guaranteed"]["memory"])
            _memory_low.set(self._sums["Burstable"]["memory"])
        limits = self._policy.qos_classes(self._sums["Guaranteed"], self._sums["Burstable"])
        classes = {qos: (self.names.qos(qos), one) for qos, one in zip(reversed(QOS_CLASSES), limits, strict=True)}
        return {"node": (self.names.pods, self._policy.all_pods()), **{str(k): v for k, v in classes.items()}}

    async def _apply(self, wanted: dict[str, tuple[Name, Limits]]) -> bool:
        """Write what has changed. v1 refuses a memory limit below present use, so a failure is only retried later."""
        settled = True
        for key, (name, limits) in wanted.items():
            if self._applied.get(key, Limits()) == limits:
                continue
            try:
                await self._attempt("update", self._tree.update, name, limits)
                self._applied[key] = limits
            except CgroupError as error:
                log.warning("Cannot enforce limits yet", cgroup=self.names.path(name), err=error)
                settled = False
        return settled

    def _move_system_processes(self) -> None:
        """systemCgroups: move the processes in the root cgroup, but for init and the kernel's, where they count."""
        for pid in processes(self.host.hierarchy.mounts["memory"]):
            with contextlib.suppress(OSError):  # it has ended, or it is a kernel thread, which has no program
                if pid != 1 and os.readlink(f"/proc/{pid}/exe") and own_cgroup(pid=pid) == "/":
                    self._tree.move(pid, self._config.system_cgroups)

    async def reclaim(self, amount: int, timeout: float) -> None:
        """Have the kernel drop this much of the pods' page cache, waiting `timeout` seconds at most. Never fails."""
        if not self._config.cgroups_per_qos:
            return
        if not self._reclaiming or self._reclaiming.done():
            self._reclaiming = asyncio.create_task(self._reclaim(amount), name="reclaim")
        await asyncio.wait([self._reclaiming], timeout=timeout)

    async def _reclaim(self, amount: int) -> None:
        try:
            await in_own_thread(self._tree.reclaim, self.names.pods, amount)
        except (OSError, RuntimeError) as error:
            log.warning("Cannot reclaim the pods' page cache", err=error)

    def pod_parent(self, pod: Pod) -> str:
        """The pod's cgroup as a path from the hierarchy's root; empty without cgroupsPerQOS."""
        return self.names.path(self.names.pod(qos_class(pod), uid_of(pod))) if self._config.cgroups_per_qos else ""

    async def ensure_pod(self, pod: Pod) -> None:
        """Create the pod's cgroup, or bring its limits up to date."""
        if not self._config.cgroups_per_qos:
            return
        uid = uid_of(pod)
        wanted = name, limits = self.names.pod(qos_class(pod), uid), self._policy.pod(pod)
        if self._pods.get(uid) == wanted and self._tree.exists(name):
            return
        _, before = self._pods.pop(uid, (name, None))
        operation = "update" if before else "create"
        self._pods[uid] = name, await self._attempt(operation, self._ensure, name, limits, before or Limits())

    def _ensure(self, name: Name, limits: Limits, before: Limits) -> Limits:
        """Returns what of `limits` is in force."""
        whole = self._tree.lifting(name, limits, own_burst=bool(before.cpu_burst))
        if limits.memory and (used := self._tree.would_squeeze(name, limits.memory)):
            if not self._tree.is_empty(name):  # v2 would make room by killing a container
                raise CgroupError(f"cannot lower the pod's memory limit to {limits.memory} bytes while it uses {used}")
            # Its files outlast its processes, and must not keep it from getting a new sandbox.
            whole, limits = (dataclasses.replace(each, memory=None) for each in (whole, limits))
        self._tree.ensure(name, whole)
        return limits

    async def remove_pod(self, uid: str) -> None:
        """Remove the pod's cgroup, whatever its class, killing any process that is left in it."""
        self._pods.pop(uid, None)
        if self._config.cgroups_per_qos:
            await self._attempt("destroy", self._remove, [self.names.pod(qos, uid) for qos in QOS_CLASSES])

    def _remove(self, names: list[Name]) -> None:
        for name in names:
            self._tree.remove(name)

    async def list_pods(self) -> set[str]:
        """The UIDs that have a cgroup in any hierarchy."""
        return await self._attempt("list", self._list) if self._config.cgroups_per_qos else set()

    def _list(self) -> set[str]:
        directories = (directory for qos in QOS_CLASSES for directory in self._tree.children(self.names.qos(qos)))
        return {uid for uid in map(self.names.uid_in, directories) if uid}

    def container_resources(self, pod: Pod, container: Container) -> LinuxContainerResources:
        return self._policy.container(pod, container)

    def sandbox_resources(self, pod: Pod) -> tuple[LinuxContainerResources, LinuxContainerResources]:
        """The `overhead` and `resources` of CRI's LinuxPodSandboxConfig."""
        return self._policy.sandbox(pod)
