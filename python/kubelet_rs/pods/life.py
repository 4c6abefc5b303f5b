"""The one task that leads a pod's worker through its phases, from admission until nothing is left of it.

Each phase has one method, which ends by advancing to the next. It is safe to repeat, so after an exception it is simply
entered again.
"""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable

from kubelet_rs.apiserver.client import ApiError
from kubelet_rs.model.pods import container_statuses, full_name, is_static, is_terminal, subject
from kubelet_rs.model.views import AdmissionRejection, Ending
from kubelet_rs.pods import metrics
from kubelet_rs.pods.phases import Phase
from kubelet_rs.pods.sync.actions import ActionError
from kubelet_rs.pods.sync.kill import Grace
from kubelet_rs.pods.sync.observed import GC, RELEASE, SANDBOX, VOLUMES, WORKER, Observed, may_run
from kubelet_rs.pods.sync.restarts import outcome
from kubelet_rs.pods.worker import Worker
from kubelet_rs.resources.errors import ResourceError
from kubelet_rs.runtime import labels
from kubelet_rs.support.backoff import Backoff
from kubelet_rs.support.clock import parse_time
from kubelet_rs.support.logging import get_logger
from kubelet_rs.transport.rpc import RpcError
from kubelet_rs.volumes.errors import VolumeError

log = get_logger(__name__)

_DEADLINE = Ending("DeadlineExceeded", "Pod was active on the node longer than the specified deadline")
_FAILED = Ending("", "")
"""The pod has failed by itself, whatever the exit codes of the containers that are yet to be stopped."""
_KILLS = ("Evicted", "Preempting", "Terminated")
"""The reasons of the endings that the node waits for: an eviction, a preemption and its shutdown."""
_SLOW_ADMISSION = 1.0
_SLOW_KILL = _SLOW_RELEASE = 10.0
_COSTLY_ROUND, _REST = 0.01, 8
"""After a round that took this many seconds of CPU, a worker rests for a multiple: other pods need the event loop."""
_MANY_ACTIONS, _GATHER = 4, 0.2
"""With more actions than this in flight, their news gathers for so many seconds. A round looks at every container."""


class Life:
    __slots__ = ("_overdue", "_timer", "_worker")

    def __init__(self, worker: Worker) -> None:
        self._worker, self._timer = worker, metrics.SyncTimer()
        self._overdue: asyncio.TimerHandle | None = None

    async def run(self) -> None:
        worker = self._worker
        steps: dict[Phase, Callable[[], Awaitable[None]]] = {
            Phase.WAITING: self._wait_for_turn,
            Phase.ADMITTING: self._admit,
            Phase.RUNNING: self._keep_running,
            Phase.TERMINATING: self._terminate,
            Phase.DISCARDING: self._terminate,
            Phase.REPORTING: self._report_end,
            Phase.RELEASING: self._release,
            Phase.FINISHED: self._await_removal,
            Phase.REMOVING: self._remove,
        }
        try:
            while worker.phase is not Phase.GONE:
                await self._see_through(worker.phase, steps[worker.phase])
        finally:
            worker.sync.actions.cancel()
            await worker.sync.actions.wait_for(*worker.sync.actions.busy)

    async def _see_through(self, phase: Phase, step: Callable[[], Awaitable[None]]) -> None:
        worker, backoff, last_problem = self._worker, Backoff(0.2, 10), ""
        while worker.phase is phase:
            is_outage = False
            try:
                await step()
                worker.timeline.errors.pop(WORKER, None)
                continue
            except (ActionError, ApiError, OSError, ResourceError, RpcError, VolumeError) as error:
                is_outage = isinstance(error, RpcError) and error.is_outage
                if str(error) != last_problem:
                    log.error("A step in a pod's life failed", pod=full_name(worker.pod), uid=worker.uid, err=error)
                    # A runtime that is down is the node's news, and not each pod's.
                    if isinstance(error, RpcError) and not is_outage and not worker.removed:
                        worker.recorder.warning(subject(worker.pod), "FailedSync", f"error determining status: {error}")
                last_problem = str(error)
                worker.timeline.failed(WORKER, last_problem, again=True)
            except Exception as error:
                log.exception("A pod's worker failed unexpectedly", error, pod=full_name(worker.pod), uid=worker.uid)
                worker.timeline.failed(WORKER, f"internal error: {error!r}")
            began = time.monotonic()
            await worker.waker.wait(backoff.next())
            if is_outage and worker.grace:
                worker.grace.pass_over(began)

    async def _wait_for_turn(self) -> None:
        worker = self._worker
        if worker.predecessors:
            with worker.timeline.stage("turn"):
                while not worker.grace and not all(each.stopped for each in worker.predecessors):
                    await worker.waker.wait()
            worker.predecessors = []
        if is_terminal(worker.status):
            worker.stop_within(None)
        worker.has_turn = not worker.removed and (worker.adopted or not worker.grace)
        worker.advance(Phase.ADMITTING if worker.has_turn else Phase.DISCARDING)

    async def _admit(self) -> None:
        worker = self._worker
        with worker.timeline.stage("admission"):
            await worker.peers.until_admissible(worker)
            if worker.adopted:
                await worker.holdings.adopt(worker.pod)
                worker.admitted(worker.pod)
            elif not (worker.grace or worker.rejection):
                worker.rejection = await self._unless_stopped(worker.admission.admit(worker))
        if worker.active:
            return
        if worker.rejection:
            self._conclude(await self._observe(stopping=False))
            if worker.grace:  # it had come to its end before a restart, and so needs no room
                worker.rejection = None
            else:
                worker.recorder.warning(subject(worker.pod), *worker.rejection)
                log.info("A pod was not admitted", pod=full_name(worker.pod), **worker.rejection._asdict())
                worker.stop_within(None)
        worker.advance(Phase.DISCARDING)

    async def _unless_stopped(self, admission: Awaitable[AdmissionRejection | None]) -> AdmissionRejection | None:
        """Admission can wait long, for a device plugin or a preemption; a deletion need not."""
        worker = self._worker
        task = asyncio.ensure_future(admission)
        task.add_done_callback(lambda _: worker.wake())
        try:
            slow_at, outdated = time.monotonic() + _SLOW_ADMISSION, "containerStatuses" in worker.status
            while not task.done() and not worker.grace:
                if outdated and time.monotonic() >= slow_at:
                    outdated = not await self._report_standstill()
                await worker.waker.wait(_SLOW_ADMISSION if outdated else None)
        finally:
            task.cancel()
        await asyncio.wait([task])
        return None if task.cancelled() else task.result()

    async def _report_standstill(self) -> bool:
        """A pod that ran before a reboot must not stay ready while it waits. Returns whether the runtime answered."""
        worker, sync = self._worker, self._worker.sync
        try:
            await sync.observer.refresh(worker.pod, leaving=False)
        except RpcError:
            return False
        self._report(sync.observer.look(worker.pod, worker.status, sync.allocation.actuated, stopping=False))
        return True

    async def _observe(self, *, stopping: bool) -> Observed:
        """Raises RpcError."""
        worker = self._worker
        sync, first = worker.sync, not worker.sync.observer.has_observed
        await sync.observer.refresh(worker.pod, leaving=worker.adopted and stopping)
        if first:
            self._resume()
        observed = sync.observer.observe(worker.pod, worker.status, sync.allocation.actuated, stopping=stopping)
        if first and worker.phase is Phase.RUNNING:
            worker.follow_spec()
        worker.timeline.errors.pop(WORKER, None)
        return observed

    def _resume(self) -> None:
        """Take up what an earlier kubelet had decided, now that the runtime has been read."""
        worker = self._worker
        ending = worker.sync.observer.resume(worker.pod, worker.status)
        # After a reboot, a pod under Always is better started again: no exit code of its could be misread.
        if ending and (worker.adopted or worker.pod["spec"].get("restartPolicy", "Always") != "Always"):
            worker.end(ending)
            worker.ending = ending
        if worker.adopted:
            worker.resumed_at = time.monotonic()
            if worker.active:
                worker.verify_size()

    def _report(self, observed: Observed) -> None:
        worker = self._worker
        resize_conditions = worker.sync.allocation.conditions(observed, worker.status)
        worker.reporter.report(worker.pod, observed, resize_conditions, busy=bool(worker.sync.actions.busy))

    def _time_left(self) -> float:
        worker = self._worker
        limit, since = worker.pod["spec"].get("activeDeadlineSeconds"), worker.status.get("startTime")
        return parse_time(since) + limit - time.time() if limit and since else math.inf

    async def _sleep(self, seconds: float = math.inf, *, tending: bool = False) -> None:
        """Until the next round is due. With `tending`, volumes are refreshed meanwhile."""
        worker = self._worker
        until = time.monotonic() + min(seconds, worker.sync.actions.next_retry(), worker.sync.state.cache.settles_in)
        while True:
            wait = min(until - time.monotonic(), worker.sync.volumes.tend(worker.pod) if tending else math.inf)
            if await worker.waker.wait(None if wait == math.inf else wait) or time.monotonic() >= until:
                return

    def _conclude(self, observed: Observed) -> None:
        """Begin the grace period of a pod that has come to its end."""
        worker = self._worker
        phase = outcome(worker.pod, observed) if observed.busy <= {VOLUMES, GC} else None
        given_up = not is_static(worker.pod) and is_terminal(worker.asked["status"])  # by a controller
        overdue = not worker.grace and self._time_left() <= 0
        if phase == "Failed" and not overdue:
            worker.end(_FAILED)
        elif phase == "Succeeded" or given_up:
            worker.stop_within(None)
        elif overdue:
            worker.recorder.normal(subject(worker.pod), _DEADLINE.reason, _DEADLINE.message)
            worker.end(_DEADLINE)
        elif not worker.grace and (rejection := worker.sync.volumes.rejection):
            worker.recorder.warning(subject(worker.pod), *rejection)
            worker.end(Ending(rejection.reason, f"Pod was rejected: {rejection.message}"))

    async def _keep_running(self) -> None:
        worker = self._worker
        if worker.adopted:  # it has claimed its resources at once, and now waits for the rest of its list
            await worker.peers.until_listed()
        while not worker.grace:
            self._timer.begin(worker.timeline)
            observed, began = await self._observe(stopping=False), time.thread_time()
            self._conclude(observed)
            if worker.grace:
                break
            wait = worker.sync.act(worker.pod, observed)
            self._report(observed)
            if not worker.sync.actions.busy:
                self._timer.end()
            if worker.status["phase"] == "Running" and not (worker.timeline.started_at or worker.adopted):
                metrics.note_running(worker.timeline)
            if (cost := time.thread_time() - began) > _COSTLY_ROUND:
                await asyncio.sleep(min(_REST * cost, 1))
            elif len(worker.sync.actions.busy) > _MANY_ACTIONS:
                await asyncio.sleep(_GATHER)
            await self._sleep(min(wait, self._time_left()), tending=True)
        worker.sync.actions.cancel()
        self._timer.end()
        self._timer.begin(worker.timeline)
        if worker.ending and worker.ending.reason in _KILLS:
            patience = max(1.5 * worker.grace.left(), _SLOW_KILL)
            self._overdue = asyncio.get_running_loop().call_later(patience, self._tell_overdue)
        worker.advance(Phase.TERMINATING)

    def _tell_overdue(self) -> None:
        message = "Container runtime did not kill the pod within specified grace period."
        self._worker.recorder.warning(subject(self._worker.pod), "ExceededGracePeriod", message)

    def _has_final_status(self) -> bool:
        """A controller can set a final phase, but only a kubelet says that the containers have stopped."""
        worker = self._worker
        states = (entry.get("state", {}) for entry in container_statuses(worker.status).values())
        return is_terminal(worker.status) and not any("running" in state for state in states)

    async def _terminate(self) -> None:
        worker = self._worker
        sync, grace = worker.sync, worker.grace or Grace.of(worker.pod)
        observed = await self._observe(stopping=True)
        sync.observer.stop_liveness(worker.uid)
        if not worker.pod["spec"]["containers"]:  # a static pod that is an orphan still gets the time that it was given
            given = (run.annotations.get(labels.TERMINATION_GRACE, "") for run in worker.runtime.containers)
            grace.shorten(max((int(text) for text in given if text.isdecimal()), default=1))
        while True:
            alive = any(map(may_run, observed.runtime.containers))
            # A kubelet publishes a final status only after it has stopped the sandbox.
            stopped_before = self._has_final_status()
            holding = any(each.ready or not (each.released or stopped_before) for each in observed.runtime.sandboxes)
            if observed.busy <= {VOLUMES, GC}:
                if not alive and not holding:
                    break
                sync.stop_pod(worker.pod, grace, worker.ending)
            if worker.active and not worker.removed and not is_terminal(worker.status):
                self._report(observed)
            await self._sleep(tending=alive and bool(worker.volumes) and SANDBOX in observed.busy)
            observed = await self._observe(stopping=True)
        sync.actions.cancel()
        if self._overdue:
            self._overdue.cancel()
        worker.advance(Phase.REPORTING)
        worker.admission.release(worker.uid)
        worker.holdings.let_go(worker.uid)
        self._timer.end("kill" if worker.ending else "update")

    async def _report_end(self) -> None:
        worker = self._worker
        if not worker.removed and not self._has_final_status():
            await worker.holdings.unprepare(worker.uid)  # a final phase lets its claims' devices go to another pod
            observed = worker.sync.observer.look(
                worker.pod, worker.status, worker.sync.allocation.actuated, stopping=True
            )
            if worker.rejection:
                worker.reporter.report_rejection(worker.pod, observed, worker.rejection)
            else:
                worker.reporter.report_end(worker.pod, observed, worker.ending)
        worker.advance(Phase.RELEASING)

    async def _release(self) -> None:
        """Volumes may hang. The containers of a pod that is evicted or gone do not wait for that: they take up disk."""
        worker = self._worker
        sync, actions, slow_at = worker.sync, worker.sync.actions, time.monotonic() + _SLOW_RELEASE
        evicted, launched = worker.ending is not None and worker.ending.reason == "Evicted", False
        with worker.timeline.stage("teardown"):
            while True:
                if VOLUMES not in actions.busy and (not launched or RELEASE in actions.failures()):
                    sync.release(worker.pod)
                    launched = True
                until_slow = slow_at - time.monotonic()
                if evicted or (worker.removed and until_slow <= 0):
                    sync.remove(worker.pod, worker.runtime.containers)
                if launched and not actions.busy and RELEASE not in actions.failures():
                    break
                await self._sleep(until_slow if until_slow > 0 else math.inf)
        worker.released.set()
        worker.advance(Phase.FINISHED)

    async def _await_removal(self) -> None:
        worker = self._worker
        deleted = False
        while not worker.removed:
            if worker.deletion_grace is not None and not deleted:
                with worker.timeline.stage("deletion"):
                    await worker.writer.delete_pod()
                deleted = True
                continue
            await worker.sync.state.cache.refresh(creating=False)
            worker.sync.collect_garbage(worker.pod)
            await self._sleep()
        worker.advance(Phase.REMOVING)

    async def _remove(self) -> None:
        worker = self._worker
        await worker.sync.actions.wait_for(*worker.sync.actions.busy)
        await worker.sync.state.cache.refresh(creating=False)
        await worker.sync.remove_remains(worker.pod, keep_logs=worker.peers.is_back(worker))
        worker.advance(Phase.GONE)
