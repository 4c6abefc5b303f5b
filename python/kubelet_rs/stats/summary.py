"""The pods' part of /stats/summary, from one sweep of their cgroups and the meters' last readings."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from kubelet_rs._native import CgroupReader
from kubelet_rs.model.api import Json
from kubelet_rs.stats.from_runtime import summary_parts
from kubelet_rs.stats.roster import PodEntry

_SUMMED = {
    "cpu": ("usageNanoCores", "usageCoreNanoSeconds"),
    "memory": ("usageBytes", "workingSetBytes", "rssBytes", "pageFaults", "majorPageFaults"),
    "swap": ("swapUsageBytes",),
}


class FileSystems(NamedTuple):
    """The file systems that a pod's files are on. One that cannot be read is empty."""

    node: Json
    layers: Json


def summarize_pods(
    reader: CgroupReader,
    entries: Sequence[PodEntry],
    from_runtime: Mapping[str, Json],
    now: str,
    file_systems: FileSystems | None,
) -> list[Json]:
    """Without `file_systems`, only CPU, memory and swap. Blocks."""
    full = file_systems is not None
    cgroups = [
        cgroup
        for entry in entries
        for cgroup in (entry.cgroup, entry.sandbox if full else None, *(one.cgroup for one in entry.containers))
        if cgroup
    ]
    swept = dict(zip(cgroups, reader.summarize(cgroups, now, full), strict=True))
    pods = []
    for entry in entries:
        containers, processes = [], 0
        for one in entry.containers:
            told = summary_parts(from_runtime.get(one.id))
            layer = told.pop("rootfs", None)
            figures = swept[one.cgroup] if one.cgroup else told
            if not figures:  # it has just ended
                continue
            processes += figures.pop("processes", 0)
            container = {"name": one.name, "startTime": one.start_time, **figures}
            if file_systems:
                if layer := one.layer.reading if one.layer else layer:
                    container["rootfs"] = file_systems.layers | layer
                if logs := one.logs.reading:
                    container["logs"] = file_systems.node | logs
            containers.append(container)
        pod = {"podRef": entry.reference, "startTime": entry.start_time, "containers": containers}
        pod |= (entry.cgroup and swept[entry.cgroup]) or _sums(containers, now)
        if file_systems:
            pod |= (entry.sandbox and swept[entry.sandbox]) or {}
            pod |= _storage(entry, containers, file_systems.node)
            pod["process_stats"] = {"process_count": processes}
        pods.append(pod)
    return pods


def _sums(containers: Sequence[Json], now: str) -> Json:
    """What stands for the figures of a pod that has no cgroup."""
    sums = {}
    for part, keys in _SUMMED.items():
        if found := [container[part] for container in containers if part in container]:
            known = (key for key in keys if all(key in one for one in found))
            sums[part] = {"time": now, **{key: sum(one[key] for one in found) for key in known}}
    return sums


def _storage(entry: PodEntry, containers: Iterable[Json], node: Json) -> Json:
    volumes, ephemeral = [], [entry.hosts_file.reading]
    for one in entry.volumes.values():
        if reading := one.meter.reading:
            volumes.append(reading | one.identity)
            if one.volume.ephemeral:
                ephemeral.append(reading)
    for container in containers:
        ephemeral += container.get("rootfs"), container.get("logs")
    used = inodes = 0
    for reading in filter(None, ephemeral):
        used, inodes = used + reading.get("usedBytes", 0), inodes + reading.get("inodesUsed", 0)
    storage: Json = {"volume": volumes} if volumes else {}
    if any(ephemeral):
        storage["ephemeral-storage"] = node | {"usedBytes": used, "inodesUsed": inodes}
    return storage
