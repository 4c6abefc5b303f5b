"""A container's postStart and preStop hooks."""

import asyncio

from kubelet_rs.generated.core import Container, LifecycleHandler, Pod
from kubelet_rs.model.pods import subject
from kubelet_rs.model.views import NodeView
from kubelet_rs.pods.cri_config.dns import pod_ips
from kubelet_rs.pods.sync.runtime_cache import RuntimeCache
from kubelet_rs.probes.hooks import HookNotDelivered, run_hook
from kubelet_rs.runtime.cri import Cri
from kubelet_rs.support.backoff import Backoff
from kubelet_rs.support.events import Recorder


class Hooks:
    def __init__(self, cri: Cri, node: NodeView, recorder: Recorder, version: str) -> None:
        self._cri, self._node, self._recorder, self._version = cri, node, recorder, version

    async def deliver(
        self, pod: Pod, hook: LifecycleHandler, container: Container, run_id: str, cache: RuntimeCache
    ) -> None:
        """As `run`, but it waits for a runtime that is down."""
        backoff = Backoff(0.2, 5)
        while True:
            try:
                return await self.run(pod, hook, container, run_id, cache)
            except HookNotDelivered:
                await backoff.sleep()

    async def run(
        self, pod: Pod, hook: LifecycleHandler, container: Container, run_id: str, cache: RuntimeCache
    ) -> None:
        """Raises HookError. A sleep ends with its container."""
        sandbox = cache.runtime.sandbox
        ips = pod_ips(sandbox, self._node.ips) if sandbox else ()
        work = run_hook(self._cri, hook, container, run_id, next(iter(ips), ""), self._version)
        if "sleep" not in hook:
            if warning := await work:
                self._recorder.warning(subject(pod), "LifecycleHTTPFallback", warning)
            return
        either = [asyncio.create_task(work, name="sleep-hook"), asyncio.create_task(cache.exit_of(run_id))]
        try:
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in either:
                task.cancel()
