"""Who gets the node's room.

A pod is judged by one synchronous function, and what it passes for is reserved before the next await. Whatever takes
time (a fresh Node, a pod that is leaving, a preemption, a device plugin) is followed by another judgement.
"""

import asyncio
import contextlib
import math
import time
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple, Protocol

from kubelet_rs.cgroups.host import probe_host
from kubelet_rs.config.settings import Config
from kubelet_rs.generated.core import Node, Pod
from kubelet_rs.model.pods import find_condition, is_critical, is_static, started_containers, subject, uid_of
from kubelet_rs.model.resources import Amounts, container_amounts, may_swap, pod_amounts, qos_class
from kubelet_rs.model.views import AdmissionRejection, Ending, Gate, NodeView
from kubelet_rs.pods.admission import predicates, preemption
from kubelet_rs.pods.admission.predicates import Holding
from kubelet_rs.pods.resize.metrics import deferred_accepted, infeasible, note_deferral
from kubelet_rs.pods.resize.size import RESIZABLE
from kubelet_rs.resources.manager import Resources
from kubelet_rs.runtime.health import RuntimeHealth
from kubelet_rs.support import metrics
from kubelet_rs.support.clock import parse_time
from kubelet_rs.support.events import Recorder

_LEAVING_TIMEOUT, _LEAVING_GRACE = 30.0, 20
"""How long a new pod waits for room, and how much of that a pod that was deleted by force may spend in stopping."""
_PREEMPTED = Ending(
    "Preempting",
    "Preempted in order to admit critical pod",
    disruption="Pod was preempted by Kubelet to accommodate a critical pod.",
)
_rejections = metrics.counter("kubelet_admission_rejections_total", "Pods refused at admission.", "reason")
_preemptions = metrics.counter("kubelet_preemptions", "Pods preempted for a critical pod.", "preemption_signal")


class Holder(Protocol):
    """A pod that has, or asks for, room on the node."""

    @property
    def pod(self) -> Pod: ...
    @property
    def written_off(self) -> bool:
        """The scheduler counts its room as free."""

    def end(self, ending: Ending) -> None: ...
    def make_way(self, seconds: int) -> None:
        """Another pod waits for its room. If the API server has let go of it, it gets no more time than this."""

    def admitted(self, pod: Pod) -> None:
        """At the size of `pod`. Nothing has been awaited since the last judgement."""

    def reconsider_size(self) -> None:
        """A resize that was deferred may now fit."""


class _Reservation(NamedTuple):
    holder: Holder
    holding: Holding
    freed: asyncio.Event


def _apparmor_enabled() -> bool:
    try:
        with open("/sys/module/apparmor/parameters/enabled") as file:
            return file.read(1) == "Y"
    except OSError:
        return False


def _swap_is_limited(config: Config) -> bool:
    return (
        config.memory_swap_swap_behavior == "LimitedSwap"
        and (host := probe_host()).swap_accounting
        and host.hierarchy.v2
    )


def _changes_swap(pod: Pod, resized: Pod) -> bool:
    """A container's share of swap follows its request, and a runtime need not be able to change it in place."""
    for old, new in zip(started_containers(pod), started_containers(resized), strict=True):
        before, after = (container_amounts(each, "requests").get("memory", 0) for each in (old, new))
        restarts = {"resourceName": "memory", "restartPolicy": "RestartContainer"} in old.get("resizePolicy", ())
        if before != after and not restarts and (may_swap(pod, old) or may_swap(resized, new)):
            return True
    return False


def _resize_order(holder: Holder) -> tuple[int, bool, float]:
    """The condition knows how long a pod waited before the agent started."""
    pod, pending = holder.pod, find_condition(holder.pod["status"], "PodResizePending")
    since = pending.get("lastTransitionTime") if pending else None
    return -pod["spec"].get("priority", 0), qos_class(pod) != "Guaranteed", parse_time(since) if since else math.inf


def _infeasible(detail: str, message: str) -> AdmissionRejection:
    infeasible.labels(detail).inc()
    return AdmissionRejection("Infeasible", message)


class Admission:
    def __init__(
        self, config: Config, node: NodeView, health: RuntimeHealth, resources: Resources, recorder: Recorder
    ) -> None:
        self._config, self._node, self._health = config, node, health
        self._resources, self._recorder = resources, recorder
        self.gates: Sequence[Gate] = ()
        self._apparmor, self._swap = _apparmor_enabled(), _swap_is_limited(config)
        self._reserved: dict[str, _Reservation] = {}
        self._used: Counter[str] = Counter()
        self._ports = predicates.HostPorts()
        self._expected: dict[str, Amounts] = {}
        """What the pods ask for that ran here before a reboot, until each has been judged again."""
        self._preempted: set[str] = set()
        """Victims that have yet to stop."""
        self._deferred: dict[str, tuple[Holder, float]] = {}
        """Oldest first, each with the time since which it has waited."""
        self._offering = ""
        """Why room is being offered to them, while it is."""

    # Room.

    def reserve(self, holder: Holder, pod: Pod) -> None:
        """Without judging: for a pod that runs already."""
        holding, before = predicates.holding_of(pod), self._give_back(uid_of(pod))
        self._reserved[uid_of(pod)] = _Reservation(holder, holding, before.freed if before else asyncio.Event())
        self._expected.pop(uid_of(pod), None)
        self._used.update(holding.amounts)
        self._ports.take(holding.ports)

    def expect(self, pod: Pod) -> None:
        """No resize may take its room while it waits to be judged, as for a device plugin."""
        with contextlib.suppress(ValueError):
            self._expected[uid_of(pod)] = pod_amounts(pod, "requests")

    def _give_back(self, uid: str) -> _Reservation | None:
        if reservation := self._reserved.pop(uid, None):
            self._used.subtract(reservation.holding.amounts)
            self._ports.give_back(reservation.holding.ports)
        return reservation

    def release(self, uid: str) -> None:
        self._resources.release(uid)
        self.withdraw_resize(uid, "terminated")
        self._preempted.discard(uid)
        if reservation := self._give_back(uid):
            reservation.freed.set()
        if self._expected.pop(uid, None) or reservation:
            self.offer_room("pods_removed")

    def _lacking(self, holding: Holding) -> Amounts:
        return predicates.shortages(holding.amounts, self._used, self._node.allocatable())

    def _leaving(self) -> dict[str, _Reservation]:
        return {uid: each for uid, each in self._reserved.items() if each.holder.written_off or uid in self._preempted}

    async def _wait_for_leavers(self, deadline: float) -> bool:
        """For the pods that the scheduler no longer counts. Returns whether there were any, and time left."""
        leaving = self._leaving().values()
        if not leaving or (left := deadline - time.monotonic()) <= 0:
            return False
        for each in leaving:
            each.holder.make_way(_LEAVING_GRACE)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(left):
                for each in leaving:
                    await each.freed.wait()
        return True

    # New pods.

    async def admit(self, holder: Holder) -> AdmissionRejection | None:
        """Calls `holder.admitted`, or returns why not. After a cancellation, the caller releases the pod."""
        pod, uid = holder.pod, uid_of(holder.pod)
        try:
            holding = predicates.holding_of(pod)
        except ValueError as error:
            return self._reject(uid, AdmissionRejection("UnexpectedAdmissionError", str(error)))
        await self._resources.await_plugins(pod)
        rejection = (
            await self._find_room(holder, pod, holding) or await self._allocate(pod) or self._refuse_by_gates(pod)
        )
        if rejection:
            return self._reject(uid, rejection)
        holder.admitted(pod)
        return None

    def _reject(self, uid: str, rejection: AdmissionRejection) -> AdmissionRejection:
        self.release(uid)
        _rejections.labels("OutOfExtendedResources" if "/" in rejection.reason else rejection.reason).inc()
        return rejection

    def _refuse_by_gates(self, pod: Pod) -> AdmissionRejection | None:
        return next(filter(None, (gate(pod) for gate in self.gates)), None)

    def _refuse_outright(self, pod: Pod) -> AdmissionRejection | None:
        strict_groups = bool((self._health.features or {}).get("supplemental_groups_policy"))
        return (
            self._refuse_by_gates(pod)
            or predicates.refuse_sysctls(pod, self._config.allowed_unsafe_sysctls)
            or predicates.refuse_platform(pod, apparmor=self._apparmor, strict_groups=strict_groups)
            or self._refuse_features(pod)
        )

    def _refuse_features(self, pod: Pod) -> AdmissionRejection | None:
        if not self._config.gate("NodeDeclaredFeatures"):
            return None
        return predicates.refuse_features(pod, restart_all=self._config.gate("RestartAllContainersOnContainerExits"))

    def _refuse_placement(self, pod: Pod, fresh_node: Node | None) -> AdmissionRejection | None:
        rejection = predicates.refuse_placement(pod, self._node.current())
        return predicates.refuse_placement(pod, fresh_node) if rejection and fresh_node else rejection

    async def _find_room(self, holder: Holder, pod: Pod, holding: Holding) -> AdmissionRejection | None:
        """Each turn of the loop is one whole judgement, with no await before it reserves."""
        fresh_node, deadline = None, time.monotonic() + _LEAVING_TIMEOUT
        may_wait = True
        while True:
            if rejection := self._refuse_outright(pod):
                return rejection
            if rejection := self._refuse_placement(holder.pod, fresh_node):
                if fresh_node:
                    return rejection
                fresh_node = await self._node.fresh()
                continue
            clash, lacking = self._ports.refuse(holding.ports), self._lacking(holding)
            if not (clash or lacking):
                self.reserve(holder, pod)
                return None
            if may_wait:
                may_wait = await self._wait_for_leavers(deadline)
            elif is_critical(pod) and not clash:
                return await self._preempt_for(holder, pod, lacking)
            else:
                rejection = self._out_of(next(iter(lacking)), holding) if lacking else clash
                # As in the Go kubelet, the reason that a resource manager gives comes first.
                return await self._resources.admit(pod, adopted=False) or rejection

    def _out_of(self, name: str, holding: Holding) -> AdmissionRejection:
        message = predicates.describe_shortage(name, holding.amounts, self._used, self._node.allocatable())
        return AdmissionRejection(f"OutOf{name}", message)

    def _preempt(self, pod: Pod, lacking: Amounts, leaving: Collection[str]) -> str:
        """Ends enough pods, given that the room of those `leaving` is as good as free. Or says why none would do."""
        candidates = {
            uid: preemption.Candidate(uid, qos_class(each.holder.pod), each.holding.amounts)
            for uid, each in self._reserved.items()
            if uid in leaving or preemption.may_preempt(pod, each.holder.pod)
        }
        needed = preemption.still_needed(lacking, [candidates.pop(uid) for uid in leaving])
        if (chosen := preemption.choose_victims(needed, list(candidates.values()))) is None:
            lack = ", ".join(f"(res: {name}, q: {amount})" for name, amount in needed.items())
            cause = f"error finding a set of pods to preempt: no set of running pods found to reclaim: {lack}"
            return f"Unexpected error while attempting to recover from admission failure: preemption: {cause}"
        for victim in (self._reserved[each.uid].holder for each in chosen):
            _preemptions.labels(next(iter(needed))).inc()
            self._recorder.warning(subject(victim.pod), _PREEMPTED.reason, _PREEMPTED.message)
            self._preempted.add(uid_of(victim.pod))
            victim.end(_PREEMPTED)
        return ""

    async def _preempt_for(self, holder: Holder, pod: Pod, lacking: Amounts) -> AdmissionRejection | None:
        """Chooses and reserves before its first await. Room that earlier victims are about to free counts."""
        if problem := self._preempt(pod, lacking, set(self._preempted)):
            return AdmissionRejection("UnexpectedAdmissionError", problem)
        self.reserve(holder, pod)
        for freed in [self._reserved[uid].freed for uid in self._preempted]:
            await freed.wait()
        return None

    async def _allocate(self, pod: Pod) -> AdmissionRejection | None:
        """Devices, CPUs and memory. A pod that is leaving may hold the very ones."""
        deadline = time.monotonic() + _LEAVING_TIMEOUT
        while rejection := await self._resources.admit(pod, adopted=False):
            self._resources.release(uid_of(pod))
            if not await self._wait_for_leavers(deadline):
                break
        return rejection

    # Resizes.

    def resize(self, holder: Holder, resized: Pod) -> AdmissionRejection | None:
        """Reserve for the pod's new size, or say why that is Infeasible or Deferred."""
        uid = uid_of(resized)
        rejection = self._judge_resize(holder, resized)
        if rejection and rejection.reason == "Deferred":
            self._deferred.setdefault(uid, (holder, time.monotonic()))
        elif rejection:
            self._deferred.pop(uid, None)
        elif uid in self._deferred:
            self.withdraw_resize(uid, "accepted")
            deferred_accepted.labels(self._offering or "pod_updated").inc()
        if rejection is None:
            self.reserve(holder, resized)
        return rejection

    def withdraw_resize(self, uid: str, resolution: str = "reverted") -> None:
        """The pod gives up its place among those that wait for room."""
        if waiting := self._deferred.pop(uid, None):
            holder, since = waiting
            note_deferral(holder.pod, resolution, time.monotonic() - since)

    def _judge_resize(self, holder: Holder, resized: Pod) -> AdmissionRejection | None:
        """Only what grows is judged, so not a device plugin that is away. A critical pod preempts, and waits."""
        if is_static(resized) or not self._config.gate("InPlacePodVerticalScaling"):
            detail = "static_pod" if is_static(resized) else "feature_gate_off"
            return _infeasible(detail, "In-place resize is not supported for this pod on this node")
        try:
            wanted, _ = pod_amounts(resized, "requests"), pod_amounts(resized, "limits")
        except ValueError as error:
            return _infeasible("invalid_quantity", str(error))
        if self._swap and _changes_swap(holder.pod, resized):
            return _infeasible("swap_limitation", "In-place resize of containers with swap is not supported.")
        if obstacle := self._resources.resize_obstacle(holder.pod, resized):
            manager = "cpu" if "CPU Manager" in obstacle else "memory"
            return _infeasible(f"guaranteed_pod_{manager}_manager_static_policy", obstacle)
        held, allocatable = self._reserved[uid_of(resized)].holding.amounts, self._node.allocatable()
        growing = {name: wanted[name] for name in RESIZABLE if wanted.get(name, 0) > held.get(name, 0)}
        # From v1.36 the API server refuses what the node is too small for, so this is a node that may grow again.
        beyond_node = predicates.shortages(growing, {}, allocatable) if self._config.release.minor < 36 else {}
        if name := next(iter(beyond_node), None):
            amounts = f"requested: {wanted[name]}, capacity: {allocatable.get(name, 0)}"
            return _infeasible("insufficient_node_allocatable", f"Node didn't have enough capacity: {name}, {amounts}")
        expected = {name: sum(each.get(name, 0) for each in self._expected.values()) for name in growing}
        others = {name: self._used[name] + expected[name] - held.get(name, 0) for name in growing}
        if not (lacking := predicates.shortages(growing, others, allocatable)):
            return None
        problem = self._preempt(resized, lacking, self._leaving().keys()) if is_critical(resized) else ""
        shortage = predicates.describe_shortage(next(iter(lacking)), wanted, others, allocatable)
        return AdmissionRejection("Deferred", problem or shortage)

    def offer_room(self, trigger: str = "periodic_retry") -> None:
        """To the deferred resizes, at once: by priority, then Guaranteed pods, then the one that has waited longest."""
        if self._offering:
            return
        self._offering = trigger
        try:
            while waiting := sorted((holder for holder, _ in self._deferred.values()), key=_resize_order):
                used = self._used.copy()
                for holder in waiting:
                    holder.reconsider_size()
                if all(self._used[name] >= used[name] for name in RESIZABLE):  # else one shrank as it grew
                    break
        finally:
            self._offering = ""
