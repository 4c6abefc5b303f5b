"""One incarnation of a pod: what is asked of it, and how far it has come.

Others only set a field here and wake the task that leads its life, which is in life.py.
"""

import asyncio
import math
import time
from collections.abc import Mapping, Sequence
from typing import Protocol

from kubelet_rs.generated.core import Pod, PodStatus
from kubelet_rs.model.pods import SEEN, is_static, is_terminal, uid_of
from kubelet_rs.model.runtime import PodRuntime
from kubelet_rs.model.views import AdmissionRejection, Ending, MountedVolume
from kubelet_rs.pods.admission.manager import Admission
from kubelet_rs.pods.holdings import Holdings
from kubelet_rs.pods.phases import ACTIVE, STOPPED, TRANSITIONS, Phase
from kubelet_rs.pods.resize.metrics import count_requested
from kubelet_rs.pods.resize.size import size_of
from kubelet_rs.pods.status.debounce import Reporter
from kubelet_rs.pods.sync.kill import Grace
from kubelet_rs.pods.sync.sync_pod import PodSync
from kubelet_rs.runtime.pleg import DIED
from kubelet_rs.support.events import Recorder
from kubelet_rs.support.tasks import Waker


class Peers(Protocol):
    """What a worker needs to know about the other pods."""

    async def until_admissible(self, worker: "Worker") -> None:
        """Returns once the node knows enough to judge the pod, or to resume it."""

    async def until_listed(self) -> None:
        """Returns at a moment when no source's list is half taken."""

    def is_back(self, worker: "Worker") -> bool:
        """Whether a pod that was removed is to run again under the same UID."""

    def advanced(self, worker: "Worker") -> None:
        """The pod has entered another phase."""


class Worker:
    def __init__(
        self,
        pod: Pod,
        predecessors: Sequence["Worker"],
        *,
        adopted: bool,
        peers: Peers,
        waker: Waker,
        sync: PodSync,
        reporter: Reporter,
        admission: Admission,
        holdings: Holdings,
        recorder: Recorder,
    ) -> None:
        """An `adopted` pod runs already. `predecessors` is the static pods of the same name, which must stop first."""
        self.peers, self.waker, self.admission, self.holdings = peers, waker, admission, holdings
        self.reporter, self.recorder, self.predecessors = reporter, recorder, list(predecessors)
        self.sync, self.timeline, self.writer = sync, sync.state.timeline, reporter.writer
        self.uid, self.adopted, self.phase = uid_of(pod), adopted, Phase.WAITING
        self.asked, self.pod = pod, sync.allocation.allocated(pod)
        self.resumed_at = time.monotonic() if adopted else -math.inf
        self.released = asyncio.Event()
        self.has_turn = False
        """No older static pod of its name runs, or will."""
        self.removed = False
        self.ending: Ending | None = None
        self.rejection: AdmissionRejection | None = None
        self.grace: Grace | None = None
        """Set once the pod is to stop."""
        self.deletion_grace: int | None = None
        self.timeline.adopted = adopted or is_terminal(pod["status"])
        if not is_static(pod):
            self.writer.aim(pod)
        if adopted:
            admission.reserve(self, self.pod)
        elif "containerStatuses" in pod["status"] and not is_terminal(pod["status"]):
            admission.expect(self.pod)
        self._heed_deletion(pod)

    @property
    def status(self) -> PodStatus:
        return self.reporter.status

    @property
    def runtime(self) -> PodRuntime:
        return self.sync.state.cache.runtime

    @property
    def volumes(self) -> Mapping[str, MountedVolume]:
        return self.sync.volumes.mounted

    @property
    def active(self) -> bool:
        return self.phase in ACTIVE

    @property
    def stopped(self) -> bool:
        return self.phase in STOPPED

    @property
    def written_off(self) -> bool:
        return self.removed or is_terminal(self.asked["status"])

    @property
    def resuming(self) -> bool:
        unread = not self.sync.observer.has_observed
        return self.adopted and (unread or (not self.grace and self.sync.volumes.untried(self.pod)))

    def wake(self) -> None:
        self.waker.wake()

    def inputs_changed(self) -> None:
        """Something that volumes or failed actions depend on is new."""
        self.sync.volumes.outdate()
        self.retry()

    def objects_changed(self) -> None:
        """A ConfigMap or Secret is new. Thousands of pods may share it, so only those in trouble take a round."""
        self.sync.volumes.outdate()
        if self.sync.actions.failures():
            self.retry()
        else:
            self.waker.nudge()

    def retry(self) -> None:
        self.sync.actions.retry_now()
        self.wake()

    def notice(self, identity: str, kind: str) -> bool:
        """Of a change in the runtime. Returns whether it is a death that nothing had announced."""
        news, idle = self.sync.state.cache.notice(identity, kind), not self.sync.actions.busy
        if news and (idle or kind == DIED):  # the end of an action wakes the worker anyway
            self.wake()
        return news and idle and kind == DIED and not self.grace

    def update(self, pod: Pod) -> None:
        if pod is self.asked:
            return
        old, meta = self.asked, pod["metadata"]
        meta["annotations"][SEEN] = old["metadata"]["annotations"][SEEN]
        pod["status"] = self.writer.compact(pod["status"])
        respecified = pod["spec"] != old["spec"]
        if respecified:
            count_requested(old, pod)
        else:
            pod["spec"] = old["spec"]  # one copy, by which others can tell that nothing has changed
        relabelled = any(meta.get(key) != old["metadata"].get(key) for key in ("labels", "annotations"))
        self.asked = pod
        self.pod = self.sync.allocation.allocated(pod) if respecified else {**pod, "spec": self.pod["spec"]}
        if not is_static(pod):
            self.writer.aim(pod)
        self._heed_deletion(pod)
        if respecified and self.phase is Phase.RUNNING and self.sync.observer.has_observed:
            self.follow_spec()
        if respecified or relabelled:
            self.inputs_changed()
        elif pod["spec"].get("readinessGates") or "deletionTimestamp" in meta or is_terminal(pod["status"]):
            self.wake()

    def mirrored_by(self, mirror: Pod | None) -> None:
        """An adopted static pod's history is in its mirror, which may turn up only long after the agent's start."""
        if mirror and self.adopted and not self.writer.has_had_target:
            self.reporter.inherit(mirror["status"])
        self.writer.aim(mirror)

    def admitted(self, pod: Pod) -> None:
        self.sync.allocation.admitted(pod)
        self.pod = self.sync.allocation.allocated(self.asked)
        self.advance(Phase.RUNNING)

    def reconsider_size(self) -> None:
        if self.grace:
            return
        if size_of(self.asked) == size_of(self.pod):
            self.admission.withdraw_resize(self.uid)
        if self.sync.allocation.reconsider(self.asked, lambda resized: self.admission.resize(self, resized)):
            self._resized()
        self.wake()

    def verify_size(self) -> None:
        """Of a pod that an earlier kubelet started, once the runtime has been read."""
        if self.sync.verify_sizes(self.asked):
            self.admission.reserve(self, self.sync.allocation.allocated(self.asked))
            self._resized()

    def _resized(self) -> None:
        self.pod = self.sync.allocation.allocated(self.asked)
        self.sync.volumes.outdate()  # a downward API volume may show the size
        self.holdings.changed(self.uid)
        self.admission.offer_room("pod_resized")

    def follow_spec(self) -> None:
        self.holdings.hold_objects(self.pod)
        self.reconsider_size()

    def _heed_deletion(self, pod: Pod) -> None:
        seconds = pod["metadata"].get("deletionGracePeriodSeconds", 0)
        if "deletionTimestamp" in pod["metadata"] and seconds != self.deletion_grace:
            self.deletion_grace = seconds
            self.stop_within(seconds)

    def stop_within(self, seconds: int | None) -> None:
        if self.grace is None:
            own = self.pod["spec"].get("terminationGracePeriodSeconds", 30)
            self.grace = Grace(max(own if seconds is None else seconds, 1))  # so that preStop hooks get their turn
        elif seconds is not None:
            self.grace.shorten(max(seconds, 1))
        self.wake()

    def end(self, ending: Ending) -> None:
        if self.grace is None:
            self.ending = ending
        self.stop_within(ending.grace)

    def remove(self, last: Pod) -> None:
        """Its source no longer has the pod. If `last` does not show a deletion's period, the pod's own applies."""
        self.removed = True
        self.writer.aim(None)
        if not is_static(self.pod):
            self._heed_deletion(last)
        self.stop_within(None)

    def make_way(self, seconds: int) -> None:
        if self.removed and not is_static(self.pod):
            self.stop_within(seconds)

    def advance(self, phase: Phase) -> None:
        if phase not in TRANSITIONS[self.phase]:
            raise RuntimeError(f"a pod's worker cannot go from {self.phase} to {phase}")
        was_active, self.phase = self.active, phase
        if self.active != was_active:
            self.holdings.changed(self.uid)
        self.peers.advanced(self)
