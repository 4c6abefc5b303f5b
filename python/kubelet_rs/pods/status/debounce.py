"""One pod's latest status, and how soon the API server should have each new one."""

from collections.abc import Callable, Sequence

from kubelet_rs.generated.core import Pod, PodCondition, PodPhase, PodStatus
from kubelet_rs.model.pods import is_terminal
from kubelet_rs.model.runtime import Sandbox
from kubelet_rs.model.views import AdmissionRejection, Ending
from kubelet_rs.pods.status.conditions import is_true
from kubelet_rs.pods.status.generate import End, Surroundings, pod_status, rejected_status, with_times_of
from kubelet_rs.pods.status.writer import StatusWriter
from kubelet_rs.pods.sync.observed import Observed
from kubelet_rs.pods.sync.restarts import outcome

_SOON_OUTDATED = 1.0
"""How long a status may wait for the one that an action in flight is about to bring."""
_MERE_PROGRESS = 4.0
"""The same, for a pod that the API server knows to be starting, unless a container runs with its address untold."""
_FIRST_PROBES = 0.3
"""The same, for a pod that has just come to run, and whose readiness is probed at once."""


def _is_probed_at_once(pod: Pod) -> bool:
    return not any(each.get("readinessProbe", {}).get("initialDelaySeconds") for each in pod["spec"]["containers"])


class Reporter:
    __slots__ = ("_around", "_changed", "status", "writer")

    def __init__(
        self,
        writer: StatusWriter,
        status: PodStatus,
        around: Callable[[Pod, Sandbox | None], Surroundings],
        changed: Callable[[], None],
    ) -> None:
        self.writer, self.status, self._around, self._changed = writer, status, around, changed

    def _publish(self, status: PodStatus, delay: float = 0) -> None:
        if status != self.status:
            self.status = status
            self._changed()
        self.writer.report(self.status, delay)

    def inherit(self, earlier: PodStatus) -> None:
        """Go on from what another kubelet said of the pod, even if this one has spoken already."""
        if is_terminal(earlier):
            return
        if "containerStatuses" in self.status:
            self._publish(with_times_of(self.status, earlier))
        else:
            self.status = earlier

    def _delay(self, pod: Pod, status: PodStatus, observed: Observed, busy: bool) -> float:
        told = self.writer.target["status"] if self.writer.target else PodStatus()
        if is_true(status, "AllContainersRestarting"):
            return 0
        if status["phase"] == "Pending" and busy and not observed.failures:
            is_empty = "containerStatuses" in told and not observed.runtime.containers
            return _MERE_PROGRESS if is_empty or is_true(told, "PodReadyToStartContainers") else _SOON_OUTDATED
        is_new = status["phase"] == "Running" and told.get("phase") == "Pending"
        if is_new and not is_true(status, "ContainersReady") and _is_probed_at_once(pod):
            return _FIRST_PROBES
        # Upstream's conformance suite counts on a pod still being ready just after its image was changed.
        return _SOON_OUTDATED if observed.stopping or (observed.replacing and not observed.failures) else 0

    def report(self, pod: Pod, observed: Observed, resize_conditions: Sequence[PodCondition], *, busy: bool) -> None:
        """`busy` says that an action is in flight."""
        around = self._around(pod, observed.runtime.sandbox)
        status = pod_status(pod, observed, self.status, around, None, resize_conditions)
        self._publish(status, self._delay(pod, status, observed, busy))

    def report_rejection(self, pod: Pod, observed: Observed, rejection: AdmissionRejection) -> None:
        if observed.runs:
            self.report_end(pod, observed, Ending(rejection.reason, f"Pod was rejected: {rejection.message}"))
        else:
            self._publish(rejected_status(pod, rejection, self.status, observed.now, self._around(pod, None)))

    def report_end(self, pod: Pod, observed: Observed, ending: Ending | None) -> None:
        # Upstream's tests expect a preempted pod to go by its exit codes. No work is taken for done under Always.
        preempted = ending and ending.reason == "Preempting" and pod["spec"].get("restartPolicy", "Always") == "Always"
        phase: PodPhase = "Failed" if ending and not preempted else outcome(pod, observed) or "Failed"
        if is_terminal(pod["status"]):  # a controller has given it up
            phase = pod["status"]["phase"]
        around = self._around(pod, observed.runtime.sandbox)
        self._publish(pod_status(pod, observed, self.status, around, End(phase, ending)))
