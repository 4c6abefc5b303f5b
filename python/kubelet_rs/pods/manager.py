"""Gives each pod its worker, and finds the orphans: what the node holds of pods that no source has.

Sources and the runtime only note their news here, and wake a worker. An orphan is touched only after its own source
has been heard from, or all of them where its source is unknown.
"""

import asyncio
import contextlib
import itertools
import time
import zlib
from collections.abc import Callable, Collection, Coroutine, Iterable, Sequence
from typing import Any, Protocol

from kubelet_rs.apiserver.client import ApiClient
from kubelet_rs.config.settings import Config
from kubelet_rs.generated.core import Pod
from kubelet_rs.model.pods import SOURCE, annotation, full_name, is_mirror, is_static, uid_of
from kubelet_rs.model.runtime import RuntimeContainer, State
from kubelet_rs.model.views import Ending, NodeView
from kubelet_rs.pods.explain.metrics import watch_waits
from kubelet_rs.pods.index import Index, name_of
from kubelet_rs.pods.life import Life
from kubelet_rs.pods.metrics import watch_index
from kubelet_rs.pods.resize.metrics import watch_resizes
from kubelet_rs.pods.status.mirror_pods import Mirrors
from kubelet_rs.pods.sync.cleanup import Cleaner
from kubelet_rs.pods.sync.observed import GC
from kubelet_rs.pods.worker import Worker
from kubelet_rs.pods.worker_metrics import watch_workers
from kubelet_rs.runtime.cri import Cri
from kubelet_rs.runtime.health import RuntimeHealth
from kubelet_rs.runtime.pleg import STARTED, Pleg
from kubelet_rs.runtime.records import Listing
from kubelet_rs.sources.sink import API
from kubelet_rs.support import metrics
from kubelet_rs.support.barrier import Barrier
from kubelet_rs.support.logging import get_logger
from kubelet_rs.support.tasks import Scope, Waker
from kubelet_rs.support.yielding import paced

log = get_logger(__name__)

_HOUSEKEEPING = 60.0
_MIRROR_TIMEOUT = 3.0
_LONGEST_GRACE = 3600
_STALLED = 300.0
_RESYNC_SHARES, _RESYNC_BATCH, _RESYNC_PAUSE = 12, 5, 0.005
_orphans = metrics.counter("kubelet_orphaned_runtime_pods_total", "Pods found on the node that no source has.")


class Store(Protocol):
    """A file with an entry for each of some pods."""

    async def load(self) -> None: ...
    async def run(self) -> None: ...
    def forget(self, uid: str) -> None: ...
    def retain(self, uids: Collection[str]) -> None: ...


class PodManager:
    def __init__(
        self,
        config: Config,
        index: Index,
        sources: Collection[str],
        new_worker: Callable[[Pod, Listing | None, Sequence[Worker]], Worker],
        *,
        client: ApiClient | None,
        cri: Cri,
        health: RuntimeHealth,
        node: NodeView,
        node_synced: asyncio.Event,
        cleaner: Cleaner,
        stores: Sequence[Store],
        loops: Sequence[Callable[[], Coroutine[Any, Any, None]]],
    ) -> None:
        """`new_worker` takes a pod, what the runtime has of it if that is known, and its static predecessors."""
        self._config, self._index, self._new_worker, self._health = config, index, new_worker, health
        self._node_synced, self._cleaner, self._stores, self._loops = node_synced, cleaner, stores, loops
        self.tasks = Scope("pods")
        self.list_barrier = Barrier()
        """Held while a source's list is being taken, so that no pod is judged or resumed against half of it."""
        self.pleg = Pleg(cri, health, self._known_uids, self._notice)
        self.found: dict[str, Listing] = {}
        """What the runtime held at the start, of pods that have no worker yet."""
        self._early_changes: dict[str, list[tuple[str, str]]] = {}
        """The changes to those since then."""
        self._unheard = set(sources)
        self._api_heard = asyncio.Event()
        if client is None:
            self._api_heard.set()
        self._successors: dict[str, Pod] = {}
        """Static pods that came back under a UID whose worker is still cleaning up."""
        self._untaken: set[str] = set()
        """Pods that a source has and that got no worker. They are no orphans."""
        self._mirrors = Mirrors(client, node, index, self.sources_ready)
        self._housekeeping = Waker()
        self._resynced_at = time.monotonic()
        for store in stores:
            index.on_drop(store.forget)
        watch_index(index)
        watch_resizes(index)
        watch_waits(index)
        watch_workers(index)

    async def start(self) -> None:
        for store in self._stores:
            await store.load()
        self.found = await self.pleg.first_list()
        self._health.on_change(self._retry_all)

    async def run(self) -> None:
        own = (self.pleg.run, self._mirrors.run, self._resync, self._keep_house, *self._loops)
        try:
            async with asyncio.TaskGroup() as loops:
                for loop in (*own, *(store.run for store in self._stores)):
                    loops.create_task(loop(), name=f"pods/{loop.__qualname__}")
        finally:
            await self.tasks.close()

    def problem(self) -> str:
        """For /healthz and the watchdog. A runtime that is down is no reason to restart the agent."""
        late = time.monotonic() - self._resynced_at > max(2 * self._config.sync_frequency, _STALLED)
        return "sync loop took longer than expected" if late else ""

    # The sources' sink.

    async def replace(self, source: str, pods: Sequence[Pod], *, complete: bool = True) -> None:
        """A long list takes many turns of the event loop. Workers are held back, so that none acts on half of it."""
        with self.list_barrier.held():
            if source == API:
                self._mirrors.replace([pod async for pod in paced(pods) if is_mirror(pod)])
                self._api_heard.set()
            present = {uid_of(pod) async for pod in paced(pods)}
            async for pod in paced([*(worker.pod for worker in self._index.all()), *self._successors.values()]):
                if annotation(pod, SOURCE) == source and uid_of(pod) not in present:
                    self.delete(pod)
            async for pod in paced(pods):
                if not is_mirror(pod):
                    self.put(pod)
            if complete and source in self._unheard:
                await self._heard_from(source)

    def sources_ready(self) -> bool:
        return not self._unheard

    async def _heard_from(self, source: str) -> None:
        self._unheard.remove(source)
        await self._adopt_orphans(uid for uid, its in self.found.items() if its.source == source or not self._unheard)
        self._mirrors.look_again()
        self._housekeeping.wake()

    def put(self, pod: Pod) -> None:
        """Whatever a pod holds, it cannot end its source's watch."""
        try:
            self._put(pod)
            self._untaken.discard(uid_of(pod))
        except Exception as error:
            self._untaken.add(uid_of(pod))
            log.exception("Cannot take a pod", error, pod=full_name(pod), uid=uid_of(pod))

    def _put(self, pod: Pod) -> None:
        worker = self._index.workers.get(uid_of(pod))
        if is_mirror(pod):
            self._mirrors.put(pod)
        elif worker is None:
            self._begin(pod)
        elif worker.removed:
            self._successors[worker.uid] = pod
        elif annotation(pod, SOURCE) != annotation(worker.pod, SOURCE) or full_name(pod) != full_name(worker.pod):
            log.error(
                "Two pods have one UID; the second is ignored", first=full_name(worker.pod), second=full_name(pod)
            )
        else:
            worker.update(pod)
            self._index.changed(worker.uid)

    def delete(self, pod: Pod) -> None:
        if is_mirror(pod):
            self._mirrors.delete(pod)
            return
        self._successors.pop(uid_of(pod), None)
        self._untaken.discard(uid_of(pod))
        worker = self._index.workers.get(uid_of(pod))
        if worker and not worker.removed and annotation(pod, SOURCE) == annotation(worker.pod, SOURCE):
            worker.remove(pod)
            self._index.unlist(worker)

    # Workers.

    def _begin(self, pod: Pod) -> None:
        uid, name, before = uid_of(pod), (pod["metadata"]["namespace"], pod["metadata"]["name"]), []
        if is_static(pod):  # an older version of it may run, and need not wait for its source to be complete
            static = [(other, found) for other, found in self.found.items() if found.source != API and other != uid]
            for other, found in static:
                if (found.namespace, found.name) == name:
                    self._adopt_orphan(other)
            before = self._index.static_named(name)
        self._launch(pod, self.found.get(uid, None if is_static(pod) else Listing()), before)
        self.found.pop(uid, None)
        if is_static(pod):
            self._mirrors.connect(name)

    def _launch(self, pod: Pod, listing: Listing | None, before: Sequence[Worker] = ()) -> Worker:
        worker = self._new_worker(pod, listing, before)
        for change in self._early_changes.pop(worker.uid, ()):
            worker.notice(*change)
        self._index.add(worker)
        self.tasks.spawn(self._attend(worker), full_name(pod))
        return worker

    async def _attend(self, worker: Worker) -> None:
        await Life(worker).run()
        self._index.drop(worker)
        if successor := self._successors.pop(worker.uid, None):
            self._begin(successor)

    async def _adopt_orphans(self, uids: Iterable[str]) -> None:
        async for uid in paced(list(uids)):
            if uid not in self._index.workers and uid not in self._untaken:  # a source may have claimed it meanwhile
                self._adopt_orphan(uid)

    def _adopt_orphan(self, uid: str) -> None:
        found = self.found.pop(uid, None)
        known = found or Listing()
        name = f"{known.namespace}/{known.name}"
        log.v(0 if known.ready else 2, "Removing a pod that no source has", pod=name, uid=uid)
        _orphans.inc()
        source = known.source or API
        pod: Pod = {
            "metadata": {"namespace": known.namespace, "name": known.name, "uid": uid, "annotations": {SOURCE: source}},
            "spec": {"containers": [], "terminationGracePeriodSeconds": 1 if source == API else _LONGEST_GRACE},
            "status": {},
        }
        worker = self._launch(pod, found)
        worker.remove(pod)
        self._index.unlist(worker)

    def _notice(self, uid: str, identity: str, kind: str) -> bool:
        if worker := self._index.workers.get(uid):
            return worker.notice(identity, kind)
        if uid in self.found or (self._unheard and kind == STARTED):
            self._early_changes.setdefault(uid, []).append((identity, kind))
        elif kind == STARTED:
            self._housekeeping.wake()
        return False

    async def until_admissible(self, worker: Worker) -> None:
        """Running pods have reserved their room by the time that any other is judged, which waits for a whole list."""
        if not is_static(worker.pod):
            if not worker.adopted:
                await self._node_synced.wait()
        elif worker.adopted:  # its mirror knows whether it was ready
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._api_heard.wait(), _MIRROR_TIMEOUT)
        if not worker.adopted:
            await self.until_listed()

    async def until_listed(self) -> None:
        await self.list_barrier.wait()

    def is_back(self, worker: Worker) -> bool:
        return worker.uid in self._successors

    def advanced(self, worker: Worker) -> None:
        if worker.removed:  # it has no status to tell of its end
            self._index.changed(worker.uid)
        if is_static(worker.pod):
            self._mirrors.look_again()
            for other in self._index.static_named(name_of(worker)):
                other.wake()

    def _retry_all(self) -> None:
        for worker in self._index.workers.values():
            worker.retry()

    async def _resync(self) -> None:
        """A guard against a missed wake-up. One share of the pods at a time, since a round makes young objects."""
        for share in itertools.cycle(range(_RESYNC_SHARES)):
            await asyncio.sleep(self._config.sync_frequency / _RESYNC_SHARES)
            await self._wake_share(share)
            self._resynced_at = time.monotonic()

    async def _wake_share(self, share: int) -> None:
        """In batches, so that a pod with real news does not queue behind them all."""
        due = (each for uid, each in self._index.workers.items() if zlib.crc32(uid.encode()) % _RESYNC_SHARES == share)
        for count, worker in enumerate([each for each in due if each.active], 1):
            worker.wake()
            if count % _RESYNC_BATCH == 0:
                await asyncio.sleep(_RESYNC_PAUSE)

    # Housekeeping.

    async def _known_uids(self) -> set[str]:
        return {*await self._cleaner.pods_on_disk(), *self._index.workers, *self.found}

    async def _keep_house(self) -> None:
        while True:
            await self._housekeeping.wait(_HOUSEKEEPING)
            if self._unheard:
                continue
            self._early_changes.clear()
            await self._remove_strays()
            await self._limit_dead_containers()
            await asyncio.sleep(1)

    async def _remove_strays(self) -> None:
        workers = self._index.workers
        await self._adopt_orphans({*await self._cleaner.pods_with_resources(), *self.pleg.pod_uids()} - workers.keys())
        for store in self._stores:
            store.retain(workers)
        await self._cleaner.remove_stray_logs(workers, self._config.node_name)

    async def _limit_dead_containers(self) -> None:
        if (most := self._config.maximum_dead_containers) < 0:
            return
        workers = list(self._index.all())
        dead = [
            (each, worker) for worker in workers for each in worker.runtime.containers if each.state is State.EXITED
        ]
        oldest: dict[Worker, list[RuntimeContainer]] = {}
        for each, worker in sorted(dead, key=lambda pair: -pair[0].created_at)[most:]:
            oldest.setdefault(worker, []).append(each)
        async for worker, runs in paced(oldest.items()):
            # One that has gone meanwhile may have left the name of its log to a static pod's successor.
            worker.sync.remove(worker.pod, [each for each in runs if each in worker.runtime.containers])

    # PodControl.

    async def end(self, uid: str, ending: Ending) -> None:
        if worker := self._index.workers.get(uid):
            worker.end(ending)
            await worker.released.wait()

    async def flush_statuses(self) -> None:
        writers = [worker.writer for worker in self._index.all()]
        async for writer in paced(writers):
            writer.hurry()
        async for writer in paced(writers):
            await writer.flush()

    async def collect_garbage(self) -> None:
        """Gives up the containers of finished pods, and every earlier run of the others."""
        workers = list(self._index.all())
        async for worker in paced(workers):
            if worker.stopped:
                worker.sync.remove(worker.pod, worker.runtime.containers)
            else:
                worker.sync.collect_garbage(worker.pod, keep=0)
        async for worker in paced(workers):
            await worker.sync.actions.wait_for(GC)
