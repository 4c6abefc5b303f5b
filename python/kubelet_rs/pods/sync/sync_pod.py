"""Turns a pod's plan into actions."""

import contextlib
import heapq
import math
import time
from collections.abc import Coroutine, Sequence
from typing import Any

from kubelet_rs.config.settings import Config
from kubelet_rs.generated.core import Pod, Volume
from kubelet_rs.model.pods import describe, full_name, is_static, started_containers, subject, uid_of
from kubelet_rs.model.runtime import RuntimeContainer, Sandbox
from kubelet_rs.model.views import Ending
from kubelet_rs.pods.cri_config.requests import NewRun
from kubelet_rs.pods.resize import actuate
from kubelet_rs.pods.resize.allocation import Allocation
from kubelet_rs.pods.sync.actions import ActionError, Actions
from kubelet_rs.pods.sync.cleanup import Cleaner
from kubelet_rs.pods.sync.decisions import Decisions
from kubelet_rs.pods.sync.kill import Grace, Killer
from kubelet_rs.pods.sync.observed import GC, RELEASE, RESIZE, SANDBOX, VOLUMES, Cause, Observed, may_run
from kubelet_rs.pods.sync.observer import Observer
from kubelet_rs.pods.sync.plan import (
    CreateSandbox,
    ReleaseSandboxes,
    RestartAll,
    Start,
    Step,
    Stop,
    key_of,
    plan_pod,
    surplus,
)
from kubelet_rs.pods.sync.restarts import back_off_left, next_back_off
from kubelet_rs.pods.sync.start import ContainerStarter, SandboxStarter
from kubelet_rs.pods.sync.state import SyncState
from kubelet_rs.pods.sync.volumes import PodVolumes
from kubelet_rs.resources.errors import ResourceError
from kubelet_rs.support.events import Recorder
from kubelet_rs.support.logging import get_logger
from kubelet_rs.volumes.manager import is_assured

log = get_logger(__name__)

_STEPS_A_ROUND = 16
"""Thousands of one pod's containers may be due at once. Those whose last attempt is the oldest go first."""


def _back_off_limits(config: Config) -> tuple[float, float]:
    """The first wait and the longest."""
    first, most = (1.0, 60.0) if config.gate("ReduceDefaultCrashLoopBackOffDecay") else (10.0, 300.0)
    if config.gate("KubeletCrashLoopBackOffMax"):
        most = config.crash_loop_back_off_max_container_restart_period
    return first, most


class PodSync:
    """One pod's. It only launches actions, and never waits for one."""

    def __init__(
        self,
        state: SyncState,
        actions: Actions,
        observer: Observer,
        volumes: PodVolumes,
        allocation: Allocation,
        *,
        config: Config,
        recorder: Recorder,
        decisions: Decisions,
        sandboxes: SandboxStarter,
        containers: ContainerStarter,
        killer: Killer,
        actuator: actuate.Actuator,
        cleaner: Cleaner,
    ) -> None:
        self.state, self.actions, self.observer, self.volumes = state, actions, observer, volumes
        self.allocation = allocation
        self._config, self._recorder, self._decisions = config, recorder, decisions
        self._sandboxes, self._containers, self._killer = sandboxes, containers, killer
        self._actuator, self._cleaner = actuator, cleaner
        self.backing_off: dict[str, float] = {}
        """When each container's back-off ends."""

    def act(self, pod: Pod, observed: Observed) -> float:
        """Launch what the pod needs next. Returns the seconds until its plan may change by itself."""
        self.volumes.tend(pod)
        wait = math.inf
        if not self._resize(pod, observed):
            plan, lacking = plan_pod(pod, observed), self.volumes.lacking(pod)
            for name in set(plan.backing_off).difference(self.backing_off):
                self._tell_back_off(pod, observed.runs[name][0])
            wait = plan.wait
            self.backing_off = {
                each["name"]: observed.now + back_off_left(pod, each, observed.runs[each["name"]][0], observed)
                for each in (started_containers(pod) if plan.backing_off else ())
                if each["name"] in plan.backing_off
            }
            tried = {key: order for order, key in enumerate(observed.failures)}
            due = [step for step in plan.steps if self._is_due(step, lacking, observed)]
            for step in heapq.nsmallest(_STEPS_A_ROUND, due, key=lambda step: tried.get(key_of(step), -1)):
                self._launch(pod, step, observed)
            if len(due) > _STEPS_A_ROUND:
                wait = 0
        if not self.actions.busy:
            self.collect_garbage(pod)
        return wait

    def _is_due(self, step: Step, lacking: Sequence[Volume], observed: Observed) -> bool:
        """A sandbox takes an address, so it waits for volumes that may never come. It is made beside the rest.

        A run is not stopped for a successor that cannot start, unless that was decided earlier.
        """
        match step:
            case Start():
                return not (lacking or self.state.cache.in_doubt(step.after))
            case CreateSandbox():
                return all(map(is_assured, lacking))
            case Stop(run, _, cause) if cause and lacking:
                return run.id in observed.replacing
            case RestartAll(runs) if lacking:
                return any(map(observed.is_reset, runs))
        return True

    def _tell_back_off(self, pod: Pod, run: RuntimeContainer) -> None:
        message = f"Back-off restarting failed container {run.name} in pod {describe(pod)}"
        self._recorder.warning(subject(pod, run.name), "BackOff", message)
        ended = {"exitCode": run.exit_code, "reason": run.reason, "restarts": run.restart_count}
        log.error("A container is in CrashLoopBackOff", pod=full_name(pod), container=run.name, **ended)

    def _resize(self, pod: Pod, observed: Observed) -> bool:
        """Whether a resize has the pod to itself for now, so that no container starts in a cgroup that is too small."""
        if RESIZE in observed.busy:
            return True
        pending = actuate.changes(pod, observed)
        if not (pending or self.allocation.in_progress) or SANDBOX in observed.busy:
            return False
        if restarts := actuate.restarts(pending):
            lacking = self.volumes.lacking(pod)
            due = [
                stop
                for stop in restarts
                if self.actions.may_launch(key_of(stop)) and self._is_due(stop, lacking, observed)
            ]
            for stop in due:
                self._launch(pod, stop, observed)
            return bool(due)
        if observed.busy - {VOLUMES, GC} or not self.actions.may_launch(RESIZE):
            return False
        self.actions.launch(RESIZE, self._actuator.resize(pod, self.state, self.allocation, pending))
        return True

    def verify_sizes(self, asked: Pod) -> bool:
        """Of containers that an earlier kubelet started. Returns whether the pod's allocation has changed."""
        running = self.state.cache.runtime.running()
        return self.allocation.verify(asked, running, lambda run, size: self._actuator.has_size(asked, run, size))

    def _launch(self, pod: Pod, step: Step, observed: Observed) -> None:
        work: Coroutine[Any, Any, None]
        match step:
            case CreateSandbox(attempt):
                work = self._sandboxes.start(pod, self.state, attempt)
            case Start():
                work = self._start(pod, step, observed)
            case Stop() | ReleaseSandboxes() | RestartAll():
                work = self._stop(pod, step)
        self.actions.launch(key_of(step), work)

    async def _stop(self, pod: Pod, step: Stop | ReleaseSandboxes | RestartAll) -> None:
        state, killer = self.state, self._killer
        match step:
            case Stop(run, why, cause, grace):
                if cause:
                    await self._decide_to_replace(pod, [run], cause, Grace.of(pod, grace))
                await killer.stop_container(pod, state, run, Grace.of(pod, grace), why)
            case ReleaseSandboxes(why, runs):
                log.info("A pod needs a new sandbox", pod=full_name(pod), why=why)
                await self._decide_to_replace(pod, runs, "change", Grace.of(pod))
                for run in runs:
                    state.timeline.killed(run.name, f"Container {run.name} must be started again: {why}")
                await killer.stop_pod(pod, state, Grace.of(pod))
            case RestartAll(runs):
                log.info("Restarting all containers of a pod, as a restart rule asks", pod=full_name(pod))
                await self._decide_to_replace(pod, runs, "restart-all", Grace(0))
                await killer.stop_containers(pod, state, filter(may_run, runs), Grace(0), "Restarting all containers")

    async def _decide_to_replace(self, pod: Pod, runs: Sequence[RuntimeContainer], cause: Cause, grace: Grace) -> None:
        if runs:
            self._decisions.replace(uid_of(pod), (run.id for run in runs), cause, grace.left())
            await self._decisions.saved()

    async def _start(self, pod: Pod, step: Start, observed: Observed) -> None:
        """The back-off grows once the runtime has the new run; an attempt that fails sooner has its own delay."""
        container, after = step.container, step.after
        await self._sandboxes.ensure_cgroup(pod, self.state, if_missing=True)
        if after and step.resume:
            count, created = after.restart_count, after
        else:
            count, created = after.restart_count + 1 if after else 0, None
            self.allocation.container_actuated(pod, container["name"], container.get("resources", {}))
            with contextlib.suppress(ResourceError):  # a full disk is no reason to keep a container down
                await self.allocation.saved()
        run = NewRun(pod, container, observed.runtime.sandboxes[0], self.volumes.mounted, count, created)

        def lengthen_back_off() -> None:
            if after and (longer := next_back_off(pod, container, after, observed, *_back_off_limits(self._config))):
                self.observer.back_offs.set(uid_of(pod), after.name, longer._replace(set_at=time.time()))

        try:
            await self._containers.start(run, self.state)
        except ActionError as error:
            if error.reason in ("RunContainerError", "PostStartHookError"):
                lengthen_back_off()
            raise
        lengthen_back_off()

    def stop_pod(self, pod: Pod, grace: Grace, ending: Ending | None) -> None:
        if self.actions.may_launch(SANDBOX):
            self.actions.launch(SANDBOX, self._stop_pod(pod, grace, ending))

    async def _stop_pod(self, pod: Pod, grace: Grace, ending: Ending | None) -> None:
        """A static pod's ending is not kept: it is to run again when the agent next starts."""
        if ending and not is_static(pod) and (running := self.state.cache.runtime.running()):
            self._decisions.end(uid_of(pod), ending, (run.id for run in running), grace.left())
            await self._decisions.saved()
        await self._killer.stop_pod(pod, self.state, grace)

    def release(self, pod: Pod) -> None:
        """The volumes, cgroup and claims of a pod that has stopped."""
        if self.actions.may_launch(RELEASE):
            self.volumes.mounted = {}
            self.actions.launch(RELEASE, self._cleaner.release(uid_of(pod)))

    def collect_garbage(self, pod: Pod, keep: int | None = None) -> None:
        """`keep` is how many earlier runs of each container stay, in place of the node's setting."""
        config = self._config
        keep = config.maximum_dead_containers_per_container if keep is None else keep
        self.remove(pod, *surplus(self.state.cache.runtime, time.time(), keep, config.minimum_container_ttl_duration))

    def remove(self, pod: Pod, runs: Sequence[RuntimeContainer], sandboxes: Sequence[Sandbox] = ()) -> None:
        if (runs or sandboxes) and self.actions.may_launch(GC):
            self.actions.launch(GC, self._cleaner.remove_records(pod, self.state.cache, runs, sandboxes))

    async def remove_remains(self, pod: Pod, *, keep_logs: bool) -> None:
        await self._cleaner.remove_remains(pod, self.state.cache, keep_logs=keep_logs)
