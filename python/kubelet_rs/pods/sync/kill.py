"""The actions that stop containers and sandboxes: hook, SIGTERM, and SIGKILL at a deadline."""

import asyncio
import contextlib
import math
import time
from collections.abc import Iterable
from typing import Any

from kubelet_rs.generated.core import Container, Pod
from kubelet_rs.generated.cri import StopContainerRequest
from kubelet_rs.model.pods import find_container, full_name, is_sidecar, lasting, subject
from kubelet_rs.model.runtime import RuntimeContainer, Sandbox
from kubelet_rs.pods.sync.actions import ActionError
from kubelet_rs.pods.sync.concurrency import Queues
from kubelet_rs.pods.sync.hooks import Hooks
from kubelet_rs.pods.sync.observed import may_run
from kubelet_rs.pods.sync.state import SyncState
from kubelet_rs.probes.hooks import HookError, HookNotDelivered
from kubelet_rs.probes.manager import Probes
from kubelet_rs.runtime import labels
from kubelet_rs.runtime.cri import Cri
from kubelet_rs.support import json
from kubelet_rs.support.events import Recorder
from kubelet_rs.support.logging import get_logger
from kubelet_rs.support.priority_semaphore import PrioritySemaphore
from kubelet_rs.support.tasks import all_of
from kubelet_rs.transport.rpc import RpcError

log = get_logger(__name__)

LEAST_GRACE = 2
"""Seconds between SIGTERM and SIGKILL, however little of the period is left."""
_LONGEST = 10 * 365 * 86400
_SIGNALS_AT_ONCE, _SIGNAL_HOLD = 4, 0.25
"""For each sandbox: containerd's shim can hang when it is asked to stop dozens of containers in the same instant."""


class Grace:
    """A grace period that has begun."""

    __slots__ = ("_deadline", "_shortened", "_since")

    def __init__(self, seconds: float) -> None:
        self._since = time.monotonic()
        self._deadline = self._since + min(seconds, _LONGEST)
        self._shortened: asyncio.Future[None] | None = None

    @classmethod
    def of(cls, pod: Pod, override: int | None = None) -> "Grace":
        return cls(pod["spec"].get("terminationGracePeriodSeconds", 30) if override is None else override)

    def left(self) -> float:
        return max(self._deadline - time.monotonic(), 0)

    def shorten(self, seconds: float) -> None:
        if seconds < self.left():
            self._since = time.monotonic()
            self._deadline, waiter, self._shortened = self._since + seconds, self._shortened, None
            if waiter:
                waiter.set_result(None)

    def pass_over(self, since: float) -> None:
        """The time from then until now does not count, as no hook or signal could reach a container."""
        self._deadline += time.monotonic() - max(since, self._since)

    async def until_shortened(self, task: asyncio.Future[Any], timeout: float | None = None) -> None:
        self._shortened = self._shortened or asyncio.get_running_loop().create_future()
        await asyncio.wait([task, self._shortened], timeout=timeout, return_when=asyncio.FIRST_COMPLETED)

    async def outwait(self, task: asyncio.Future[Any]) -> None:
        """Returns when the task or the period ends."""
        while not task.done() and self.left():
            await self.until_shortened(task, self.left())


def _container_of(pod: Pod, run: RuntimeContainer) -> Container:
    """For a pod whose spec is gone, the run's annotations still have what a stop needs."""
    if container := find_container(pod, run.name):
        return container
    restored: Container = {"name": run.name}
    with contextlib.suppress(ValueError):
        if hook := run.annotations.get(labels.PRE_STOP):
            restored["lifecycle"] = {"preStop": json.loads(hook)}
        restored["ports"] = json.loads(run.annotations.get(labels.PORTS, "[]"))
    return restored


class Killer:
    """Its actions raise ActionError."""

    def __init__(self, cri: Cri, hooks: Hooks, probes: Probes, queues: Queues, recorder: Recorder) -> None:
        self._cri, self._hooks, self._probes, self._queues, self._recorder = cri, hooks, probes, queues, recorder

    async def _pre_stop(self, pod: Pod, state: SyncState, run: RuntimeContainer) -> None:
        container = _container_of(pod, run)
        hook = container.get("lifecycle", {}).get("preStop")
        if not hook or not run.running or state.pre_stop_done.get(run.name) == run.id:
            return
        try:
            with state.timeline.stage("preStop", run.name):
                await self._hooks.run(pod, hook, container, run.id, state.cache)
        except HookNotDelivered as error:
            raise ActionError("", f'failed to run the preStop hook of container "{run.name}": {error}') from None
        except HookError as error:
            log.error("A preStop hook failed", pod=full_name(pod), container=run.name, err=error)
            self._recorder.warning(subject(pod, run.name), "FailedPreStopHook", "PreStopHook failed")
        state.pre_stop_done[run.name] = run.id

    async def _signal(self, run: RuntimeContainer, grace: Grace, shim: PrioritySemaphore | None) -> str:
        """Returns what went wrong, if anything."""
        async with shim.slot() if shim else contextlib.nullcontext():
            seconds = max(math.ceil(grace.left()), LEAST_GRACE)
            request: StopContainerRequest = {"container_id": run.id, "timeout": seconds}
            try:
                await self._cri.call_if_present("StopContainer", request, timeout=self._cri.timeout + seconds)
            except RpcError as error:
                return str(error)
        self._probes.stop_container(run.id)
        return ""

    async def stop_container(
        self,
        pod: Pod,
        state: SyncState,
        run: RuntimeContainer,
        grace: Grace,
        why: str = "",
        *,
        after: asyncio.Future[Any] | None = None,
        shim: PrioritySemaphore | None = None,
    ) -> None:
        """`why` is empty if the whole pod stops. `after` should end before this container gets its signal."""
        message = why or f"Stopping container {run.name}"
        self._recorder.normal(subject(pod, run.name), "Killing", message)
        log.v(0 if why else 2, "Stopping a container", pod=full_name(pod), container=run.name, why=message)
        if why or run.name not in state.timeline.kills:
            state.timeline.killed(run.name, message)
        calls: list[asyncio.Task[str]] = []
        # A hook that outlasts the period keeps running, and so has the container's last seconds too.
        hook = asyncio.create_task(self._pre_stop(pod, state, run), name="pre-stop") if grace.left() else None
        try:
            if hook:
                await grace.outwait(hook)
                if hook.done():
                    hook.result()
            if after:
                await grace.outwait(after)
            with state.timeline.stage("stop", run.name):
                while not calls or not calls[-1].done():  # a shorter period is one more call, with a nearer timeout
                    calls.append(asyncio.create_task(self._signal(run, grace, shim), name="stop-container"))
                    await grace.until_shortened(calls[-1])
            if fault := calls[-1].result():
                raise ActionError("", f'failed to stop container "{run.name}": {fault}')
        finally:
            for task in filter(None, (hook, *calls)):
                task.cancel()
            state.cache.container_changed(run.id, run.sandbox_id)

    async def stop_containers(
        self, pod: Pod, state: SyncState, runs: Iterable[RuntimeContainer], grace: Grace, why: str = ""
    ) -> None:
        """Sidecars stop after the main containers, in the reverse of the order that they started in.

        They wait for no other: a debug container's shell ignores its signal, and would use up their grace period.
        """
        inits, awaited = pod["spec"].get("initContainers", []), {each["name"] for each in lasting(pod)}
        order = {each["name"]: place for place, each in enumerate(reversed(inits), 1) if is_sidecar(each)}
        shim = PrioritySemaphore(_SIGNALS_AT_ONCE, None, hold=_SIGNAL_HOLD)
        stops: list[asyncio.Task[None]] = []
        earlier: list[asyncio.Future[Any]] = []
        for run in sorted(runs, key=lambda run: order.get(run.name, 0)):
            after = asyncio.gather(*earlier, return_exceptions=True) if earlier and run.name in order else None
            work = self.stop_container(pod, state, run, grace, why, after=after, shim=shim)
            stops.append(asyncio.create_task(work, name=f"stop/{run.name}"))
            if after:
                earlier = [after]
            if run.name in awaited:
                earlier.append(stops[-1])
        await all_of(*stops)

    async def stop_pod(self, pod: Pod, state: SyncState, grace: Grace) -> None:
        runtime = state.cache.runtime

        async def stop_sandboxes() -> None:
            await all_of(*(self._stop_sandbox(pod, state, each) for each in runtime.sandboxes if not each.released))

        try:
            try:
                await self.stop_containers(pod, state, filter(may_run, runtime.containers), grace)
            except ActionError:
                if not grace.left():  # a container that does not stop has had its time, and dies with its sandbox
                    await stop_sandboxes()
                    state.cache.lost_track()
                raise
            await stop_sandboxes()
        except ActionError as error:
            self._recorder.warning(subject(pod), "FailedKillPod", f"error killing pod: {error}")
            raise

    async def _stop_sandbox(self, pod: Pod, state: SyncState, sandbox: Sandbox) -> None:
        try:
            with state.timeline.stage("stop sandbox"):
                async with self._queues.stop_slot(pod, failed_before=state.stuck_sandbox == sandbox.id):
                    await self._cri.call_if_present("StopPodSandbox", {"pod_sandbox_id": sandbox.id})
        except RpcError as error:
            state.stuck_sandbox = sandbox.id
            state.cache.sandbox_changed(sandbox.id)
            raise ActionError("", f"failed to stop the sandbox: {error}") from None
        state.cache.sandbox_released(sandbox.id)
