"""Keeps running containers' logs within containerLogMaxSize and containerLogMaxFiles.

One loop reads the sizes of logs, in a thread, five times in each containerLogMonitorInterval, or once for those that
have long been silent. Between those sweeps it looks only at logs whose rate of growth will take them over the limit
sooner. (An inotify watch would wake the agent for every line.) Rotating and compressing are child tasks, so one slow
log delays no other.
"""

import asyncio
import itertools
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from kubelet_rs._native import file_sizes
from kubelet_rs.config.settings import Config
from kubelet_rs.logs import files
from kubelet_rs.model.quantity import units
from kubelet_rs.model.runtime import RuntimeContainer
from kubelet_rs.runtime.cri import Cri
from kubelet_rs.support.logging import get_logger
from kubelet_rs.support.tasks import Scope
from kubelet_rs.support.threads import in_fair_thread, in_own_thread, in_thread
from kubelet_rs.transport.rpc import RpcError

log = get_logger(__name__)

_SWEEPS = 5
_SOONEST, _SILENT_AFTER = 0.1, 60.0


@dataclass(slots=True)
class _Log:
    container_id: str
    path: str
    seen_at: float
    changed_at: float
    size: int = 0
    rate: float = 0.0
    """Bytes a second."""
    held_until: float = 0.0
    rotating: bool = False
    compressing: bool = False


class LogRotator:
    def __init__(self, config: Config, cri: Cri) -> None:
        self._cri = cri
        self._max_size, self._keep = units(config.container_log_max_size), config.container_log_max_files - 1
        self._interval = config.container_log_monitor_interval
        self._compressors = asyncio.Semaphore(config.container_log_max_workers)
        self._logs: dict[str, _Log] = {}
        self._of_pod: dict[str, tuple[str, ...]] = {}
        self._tasks = Scope("log-rotation")

    def sync(self, uid: str, running: Iterable[RuntimeContainer]) -> None:
        """From now on, these are the pod's containers that write logs. With none, nothing of the pod is kept."""
        writing = {one.id: one for one in running if one.log_path}
        if (ids := tuple(writing)) == self._of_pod.get(uid, ()):
            return
        known = {each: self._logs.pop(each, None) for each in self._of_pod.pop(uid, ())}
        for one in writing.values():
            began = one.started_at + time.monotonic() - time.time()
            self._logs[one.id] = known.get(one.id) or _Log(one.id, one.log_path, began, began)
        if ids:
            self._of_pod[uid] = ids

    async def run(self) -> None:
        if self._max_size < 0:  # the way to turn rotation off
            await asyncio.Event().wait()
        try:
            for sweep in itertools.cycle(range(_SWEEPS)):
                next_sweep, lately = time.monotonic() + self._interval / _SWEEPS, time.monotonic() - _SILENT_AFTER
                busy = [each for each in self._logs.values() if not sweep or each.changed_at > lately]
                while busy:
                    await self._check(busy)
                    left = next_sweep - time.monotonic()
                    if busy := [each for each in busy if self._time_to_check(each) < left]:
                        await asyncio.sleep(min(map(self._time_to_check, busy)))
                await asyncio.sleep(max(next_sweep - time.monotonic(), 0))
        finally:
            await self._tasks.close()

    def _time_to_check(self, each: _Log) -> float:
        return max((self._max_size - each.size) / each.rate, _SOONEST) if each.rate else self._interval

    async def _check(self, logs: Sequence[_Log]) -> None:
        logs = [each for each in logs if not each.rotating]
        sizes = await in_thread(file_sizes, [each.path for each in logs])
        now = time.monotonic()
        for each, found in zip(logs, sizes, strict=True):
            size = found or 0
            if found == each.size and not each.rate and size < self._max_size:
                each.seen_at = now
                continue
            # A writer that pauses between bursts is forgotten by halves, not at once.
            rate = max((size - each.size) / max(now - each.seen_at, _SOONEST), each.rate / 2)
            each.rate, each.size, each.seen_at, each.changed_at = rate if rate >= 1 else 0.0, size, now, now
            if (found is None or size >= max(self._max_size, 1)) and now >= each.held_until:
                each.rotating = True
                self._tasks.spawn(self._rotate(each, found is not None), each.container_id)

    async def _rotate(self, each: _Log, exists: bool) -> None:
        """A missing file needs only the reopening: someone removed it, or the agent died half way through this."""
        try:
            aside = await in_fair_thread(each.path, files.set_aside, each.path, self._keep) if exists else None
            try:
                await self._cri.call("ReopenContainerLog", {"container_id": each.container_id})
            except RpcError:
                if aside:
                    await in_thread(files.put_back, aside, each.path)
                raise
            each.size = 0
        except (OSError, RpcError) as error:
            each.held_until, each.rate = time.monotonic() + self._interval, 0.0
            log.warning("Cannot rotate a container's log", path=each.path, err=error)
            return
        finally:
            each.rotating = False
        if not each.compressing:
            await self._compress(each)

    async def _compress(self, each: _Log) -> None:
        each.compressing = True
        try:
            async with self._compressors:
                await in_own_thread(files.compress_older, each.path)
        except OSError as error:
            log.warning("Cannot compress a rotated log", path=each.path, err=error)
        finally:
            each.compressing = False
