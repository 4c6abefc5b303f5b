"""Statistics on demand.

A scrape takes the pods from the index as they are at that moment, then sweeps their cgroups and writes its answer in
the one scrape thread. Scrapes of the same route that overlap share that work. Eviction reads in a thread of its own,
so that no scrape holds it up. While nobody asks, only the CPU times are noted, as the base of later rates.
"""

import asyncio
import contextlib
import time
from collections.abc import Callable, Collection, Coroutine, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal, TypeVar

from kubelet_rs._native import CgroupReader
from kubelet_rs.cgroups.manager import Cgroups
from kubelet_rs.config.settings import Config
from kubelet_rs.generated.stats import NodeStats, PodStats, Summary
from kubelet_rs.model.pods import uid_of
from kubelet_rs.model.views import NodeView, PodIndex
from kubelet_rs.runtime.cri import Cri
from kubelet_rs.stats import series
from kubelet_rs.stats.disks import NO_FILE_SYSTEM, Layout, Meters, device_of
from kubelet_rs.stats.from_runtime import RuntimeStatsCache, resource_lines
from kubelet_rs.stats.node import NodeStatsReader
from kubelet_rs.stats.summary import FileSystems, summarize_pods, sweep_pods
from kubelet_rs.stats.targets import Builder, PodEntry, Source, cgroups_of, writable_layers
from kubelet_rs.support import json, metrics
from kubelet_rs.support.clock import format_time
from kubelet_rs.support.json_lists import json_pieces
from kubelet_rs.support.singleflight import SingleFlight
from kubelet_rs.support.yielding import batches, paced

T = TypeVar("T")
Topic = Literal["memory", "pids", "disks", "limits"]
"""The last is about disks too, but needs no more than the figures at hand."""

CPU_PERIOD = 30.0
_PERIOD_UNTIL_DISKS_ARE_KNOWN = 5.0
_SCRAPE_TIMEOUT, _RUNTIME_TIMEOUT = 1.0, 2.0
_RANKING_TIMEOUT = 30.0
"""Seconds that eviction waits for the size of a tree, before it takes the tree for a large one."""
_EVICTION_MAX_AGE, _LIMITS_MOST_REST = 5.0, 60.0

_provider = metrics.gauge("kubelet_metrics_provider", "Where container statistics come from.", "provider")


class PodUsage(PodStats, total=False):
    incomplete: bool
    """Its use of the disks is not known in full."""


def _now() -> str:
    return format_time(time.time())


class Stats:
    def __init__(self, config: Config, node: NodeView, index: PodIndex, cgroups: Cgroups, cri: Cri) -> None:
        self._config, self._node, self._index = config, node, index
        self.cgroups = cgroups
        hierarchy = cgroups.host.hierarchy
        self._reader = CgroupReader(hierarchy.v2, dict(hierarchy.mounts), pressure=config.gate("KubeletPSI"))
        self._runtime = RuntimeStatsCache(cri)
        self._node_stats = NodeStatsReader(config, cgroups, self._reader, self._runtime, node.capacity)
        self._meters = Meters()
        _provider.labels("cadvisor").set(1)  # upstream's word for reading cgroups, as opposed to "cri"
        self._entries: dict[str, PodEntry] = {}
        self._updating = asyncio.Lock()
        self._pages: SingleFlight[bytes] = SingleFlight("scrape")
        self._long_pages: SingleFlight[Iterable[bytes]] = SingleFlight("scrape")
        self._scrape_thread = ThreadPoolExecutor(1, thread_name_prefix="scrape")
        self._urgent_thread = ThreadPoolExecutor(1, thread_name_prefix="pressure")

    async def run(self) -> None:
        try:
            while True:
                if not self._runtime.image_disk:
                    await self._runtime.refresh_disks(_RUNTIME_TIMEOUT)
                await self._note_cpu()
                await asyncio.sleep(CPU_PERIOD if self._runtime.image_disk else _PERIOD_UNTIL_DISKS_ARE_KNOWN)
        finally:
            await self._meters.close()
            await self._runtime.close()

    def forget(self, uid: str) -> None:
        """The pod is gone. Its entry would hold its memory and its cgroups' files until the next sweep."""
        if entry := self._entries.pop(uid, None):
            for container in entry.containers:
                self._runtime.forget(container.id)

    async def _note_cpu(self) -> None:
        entries = await self._targets()
        await self._in_thread(lambda: self._reader.note_cpu(self._node_stats.cgroups + cgroups_of(entries)))

    async def _in_thread(self, call: Callable[[], T], *, urgent: bool = False) -> T:
        return await asyncio.wrap_future((self._urgent_thread if urgent else self._scrape_thread).submit(call))

    async def _targets(self) -> list[PodEntry]:
        """The pods that have something running, as of now."""
        async with self._updating:
            old, entries, changed = self._entries, {}, {}
            async for view in paced(list(self._index.all())):
                pod, runtime, volumes = view.pod, view.runtime, view.volumes
                entry = old.get(uid := uid_of(pod))
                if entry and entry.source.runtime is runtime and entry.source.volumes is volumes:
                    entries[uid] = entry
                elif (runtime.sandbox and runtime.sandbox.ready) or runtime.running():
                    changed[uid] = Source(pod, runtime, volumes)
            if changed:
                ready = (box.id for source in changed.values() for box in source.runtime.sandboxes if box.ready)
                image = await self._runtime.sandbox_image(next(ready, ""))
                builder = Builder(self._config, self.cgroups, image, writable_layers)
                entries |= await self._in_thread(
                    lambda: {uid: builder.build(source, old.get(uid)) for uid, source in changed.items()}, urgent=True
                )
            self._entries = entries
            async for uid in paced([uid for uid, entry in old.items() if entries.get(uid) is not entry]):
                del old[uid]  # freeing thousands at once, each with an old version of its pod, would stall the loop
            return list(entries.values())

    async def _scraped_targets(self) -> list[PodEntry]:
        """A pod that is made again under its old name may briefly run beside the old one; series name only one."""
        by_age = sorted(await self._targets(), key=lambda entry: entry.start_time)
        return list({(entry.reference["namespace"], entry.reference["name"]): entry for entry in by_age}.values())

    async def _unseen(
        self, entries: Iterable[PodEntry], timeout: float = _RUNTIME_TIMEOUT, *, layers: bool
    ) -> dict[str, bytes]:
        """The runtime's figures for containers whose cgroup, or with `layers` whose writable layer, was not found."""
        containers = (one for entry in entries for one in entry.containers)
        return await self._runtime.containers(
            [one.id for one in containers if not one.cgroup or (layers and not one.layer)], timeout
        )

    # Routes.

    async def _summary(self, full: bool, finish: Callable[[NodeStats, Iterator[bytes]], T]) -> T:
        entries = await self._targets()
        work: list[Coroutine[Any, Any, None]] = []
        if full:
            meters = (meter for entry in entries for meter in entry.meters())
            work += self._runtime.refresh_disks(_RUNTIME_TIMEOUT), self._meters.refresh(meters, _SCRAPE_TIMEOUT)
        sweep = self._in_thread(lambda: sweep_pods(self._reader, entries, full))
        swept, unseen, _ = await asyncio.gather(sweep, self._unseen(entries, layers=full), asyncio.gather(*work))

        def write() -> T:
            node = self._node_stats.summary(_now(), full=full)
            layers = node.get("runtime", {}).get("containerFs", NO_FILE_SYSTEM)
            disks = FileSystems(node.get("fs", NO_FILE_SYSTEM), layers) if full else None
            pods = (pod for some in batches(entries) for pod in summarize_pods(some, swept, unseen, _now(), disks))
            return finish(node, pods)

        return await self._in_thread(write)

    async def summary(self, only_cpu_and_memory: bool = False) -> Summary:
        return await self._summary(
            not only_cpu_and_memory,
            lambda node, pods: {"node": node, "pods": list(map(json.loads, pods))},
        )

    async def summary_json(self, only_cpu_and_memory: bool = False) -> Iterable[bytes]:
        def write(node: NodeStats, pods: Iterator[bytes]) -> Iterable[bytes]:
            return list(json_pieces({"node": node}, "pods", pods))

        full = not only_cpu_and_memory
        return await self._long_pages.call(("summary", full), lambda: self._summary(full, write))

    async def resource_metrics(self) -> bytes:
        return await self._pages.call("resource", self._resource_metrics)

    async def _resource_metrics(self) -> bytes:
        entries = await self._scraped_targets()
        unseen = await self._unseen(entries, layers=False)

        def write() -> bytes:
            more = resource_lines((one for entry in entries for one in entry.containers), unseen)
            return self._reader.resource_metrics([self._node_stats.root, *cgroups_of(entries)], more)

        return await self._in_thread(write)

    async def cadvisor_metrics(
        self, families: frozenset[str] = series.CADVISOR_FAMILIES, sandboxes: bool = True
    ) -> Iterable[bytes]:
        key = "cadvisor", families, sandboxes
        return await self._long_pages.call(key, lambda: self._cadvisor_metrics(families, sandboxes))

    async def _cadvisor_metrics(self, families: frozenset[str], sandboxes: bool) -> Iterable[bytes]:
        entries = await self._targets()
        node_info = self._node.current().get("status", {}).get("nodeInfo")
        shown = families & series.LAYER_FAMILIES
        layered = [one for entry in entries for one in entry.containers if one.layer_labels] if shown else []
        await self._meters.refresh((one.layer for one in layered if one.layer), _SCRAPE_TIMEOUT)

        def write() -> Iterable[bytes]:
            directories = ["/", *self._node_stats.directories(), self._config.paths.pod_logs]
            more = series.machine(node_info, directories, families, layered)
            cgroups = self._node_stats.cgroups + cgroups_of(entries, sandboxes=True)
            return self._reader.cadvisor_metrics(cgroups, more, families, sandboxes)

        return await self._in_thread(write)

    async def volume_and_log_metrics(self) -> bytes:
        """The series of /metrics that there is one of for each claim or container."""
        entries = await self._targets()
        meters = [one.logs for entry in entries for one in entry.containers]
        meters += (one.meter for entry in entries for one in entry.volumes.values() if one.volume.claim)
        await self._meters.refresh(meters, _SCRAPE_TIMEOUT)
        return await self._in_thread(lambda: series.volumes_and_logs(entries))

    # Eviction.

    async def node_stats(self) -> NodeStats:
        """The summary's `node`, with only its memory, file systems and PIDs, and the system container `pods`."""
        return await self._in_thread(lambda: self._node_stats.brief(_now()), urgent=True)

    async def pod_stats(self, uids: Collection[str], about: Topic) -> dict[str, PodUsage]:
        """The summary's entries of those pods that run, by UID, with at least the figures asked about."""
        entries = [entry for entry in await self._targets() if entry.reference["uid"] in uids]
        on_disk = about in ("disks", "limits")
        if on_disk:
            timeout, rest = (_RANKING_TIMEOUT, 0.0) if about == "disks" else (_RUNTIME_TIMEOUT, _LIMITS_MOST_REST)
            meters = (meter for entry in entries for meter in entry.meters(local_only=True))
            measuring = self._meters.refresh(meters, timeout, max_age=_EVICTION_MAX_AGE, most_rest=rest)
            unseen, _ = await asyncio.gather(self._unseen(entries, timeout, layers=True), measuring)
        else:
            # A pod's own cgroup tells its memory, so that a runtime that is short of memory itself is not waited for.
            unseen = await self._unseen([entry for entry in entries if not entry.cgroup], layers=False)
        disks = None if about == "memory" else FileSystems()

        def read() -> dict[str, PodUsage]:
            swept = sweep_pods(self._reader, entries, disks is not None)
            pods: list[PodUsage] = list(map(json.loads, summarize_pods(entries, swept, unseen, _now(), disks)))
            for entry, pod in zip(entries, pods, strict=True) if on_disk else ():
                lacks_layer = any(not one.layer and one.id not in unseen for one in entry.containers)
                pod["incomplete"] = lacks_layer or any(meter.is_unknown for meter in entry.meters(local_only=True))
            return {pod["podRef"]["uid"]: pod for pod in pods}

        return await self._in_thread(read, urgent=not on_disk)

    async def disk_layout(self) -> Layout | None:
        """None until the runtime has named its disks."""
        if not self._runtime.image_disk:
            return None

        def devices() -> list[str]:
            with contextlib.suppress(OSError):
                return list(map(device_of, self._node_stats.directories()))
            return []

        found = await self._in_thread(devices, urgent=True)
        return "single" if len(set(found)) <= 1 else "dedicated" if found[1] == found[2] else "split"
