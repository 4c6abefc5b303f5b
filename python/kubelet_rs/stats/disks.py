"""Disk use, in the form of the summary's FsStats, and the meters that keep it.

Nothing is measured unless someone asks. A reader gets the last readings at once, and those that are due are taken
again in the background for the next reader; it waits, briefly, only for those that are missing or long out of date.
Each meter has one measurement in flight at most, and each pod has its own share of the threads. A measurement that is
known to be slow, or may hang, runs apart from its pod's others.
"""

import asyncio
import contextlib
import math
import os
import time
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

from kubelet_rs import _native
from kubelet_rs.generated.stats import FsStats
from kubelet_rs.support.clock import format_time
from kubelet_rs.support.files import read_mounts
from kubelet_rs.support.logging import get_logger
from kubelet_rs.support.tasks import Scope
from kubelet_rs.support.threads import fair_share, in_own_thread
from kubelet_rs.support.yielding import paced

log = get_logger(__name__)

Layout = Literal["single", "dedicated", "split"]
"""Whether the runtime shares the node's file system, has its own, or keeps only its images on its own."""

SLOW = 0.05
"""Seconds of a measurement that make it a slow one."""
REST = 20
"""A tree is left alone for this many times as long as its walk took."""
OUT_OF_DATE = 120.0
"""Seconds past its due time after which a reading is worth waiting for."""
HEAD_START = 0.5
"""Seconds that background measurements leave to the scrape that set them off."""
_HELD_UP = 0.5
NO_FILE_SYSTEM: FsStats = {"time": None}
"""Stands for one that cannot be read, or does not matter."""


def file_system(path: str) -> FsStats:
    """The whole file system that holds `path`."""
    disk = os.statvfs(path)
    return {
        "time": format_time(time.time()),
        "availableBytes": disk.f_bavail * disk.f_frsize,
        "capacityBytes": disk.f_blocks * disk.f_frsize,
        "usedBytes": (disk.f_blocks - disk.f_bfree) * disk.f_frsize,
        "inodesFree": disk.f_ffree,
        "inodes": disk.f_files,
        "inodesUsed": disk.f_files - disk.f_ffree,
    }


def device_of(path: str) -> str:
    """The same for all paths on one file system. btrfs gives each subvolume a number of its own, with major 0."""
    device = os.stat(path).st_dev
    if not os.major(device):
        inside = f"{os.path.realpath(path)}/"
        holders = (mount for mount in reversed(read_mounts()) if inside.startswith(mount.point.rstrip("/") + "/"))
        if holder := max(holders, key=lambda mount: len(mount.point), default=None):
            return holder.device
    return f"{os.major(device)}:{os.minor(device)}"


def tree(path: str, listings: _native.Listings | None = None, *, top: bool = True) -> FsStats:
    used, inodes = _native.disk_usage(path, listings, top=top)
    return {"time": format_time(time.time()), "usedBytes": used, "inodesUsed": inodes}


def local_tree(*, top: bool = True) -> Callable[[str], FsStats]:
    """`tree` for one that is on the node's own disk and is measured often."""
    listings = _native.Listings()
    return lambda path: tree(path, listings, top=top)


def tree_on_file_system(path: str) -> FsStats:
    return file_system(path) | tree(path)


@dataclass(eq=False, slots=True)
class Meter:
    """One thing to measure every `period` seconds. Times are those of the monotonic clock."""

    owner: str
    """The pod's UID."""
    measure: Callable[[str], FsStats]
    path: str
    period: float
    may_hang: bool = False
    reading: FsStats | None = None
    """None while there is none. It is replaced, not changed."""
    failed: bool = False
    asked: float = -math.inf
    taken: float = -math.inf
    cost: float = 0.0
    task: asyncio.Task[None] | None = None

    @property
    def stands_alone(self) -> bool:
        return self.may_hang or self.cost >= SLOW

    @property
    def is_unknown(self) -> bool:
        """Whether it has no recent answer. A path that does not exist is known to take nothing."""
        return self.failed or time.monotonic() - self.taken > OUT_OF_DATE

    def take(self) -> None:
        """Blocks."""
        began = time.monotonic()
        try:
            self.reading, self.failed = self.measure(self.path), False
        except OSError as error:
            log.v(4, "Cannot measure disk use", path=self.path, err=error)
            self.reading, self.failed = None, not isinstance(error, FileNotFoundError)
        self.taken = time.monotonic()
        self.cost = self.taken - began


def _take_all(meters: list[Meter]) -> None:
    for meter in meters:
        meter.take()


def _take_in_turn(queue: deque[Meter]) -> None:
    """Other threads may take from the same queue."""
    with contextlib.suppress(IndexError):
        while True:
            meter = queue.popleft()
            try:
                meter.take()
            finally:
                meter.task = None


class Meters:
    def __init__(self) -> None:
        self._scope = Scope("disk-use")

    async def close(self) -> None:
        await self._scope.close()

    async def refresh(
        self, meters: Iterable[Meter], timeout: float, *, max_age: float | None = None, most_rest: float = math.inf
    ) -> None:
        """Measure what is due. With `max_age`, all that is older is due and is waited for, after `most_rest` at most.

        A measurement is waited for until `timeout` seconds after it was first asked for, so one that hangs costs only
        its first callers.
        """
        now = time.monotonic()
        awaited: list[Meter] = []
        later: list[Meter] = []
        async for meter in paced(meters):
            period = meter.period if max_age is None else min(meter.period, max_age)
            if (overdue := now - meter.taken - max(period, min(meter.cost * REST, most_rest))) >= 0:
                (later if max_age is None and overdue < OUT_OF_DATE else awaited).append(meter)
        quick = deque(meter for meter in later if not (meter.task or meter.stands_alone))
        if quick:
            task = self._scope.spawn(self._take_together(quick), "measure")
            for meter in quick:
                meter.task, meter.asked = task, now
        await self._start([meter for meter in later if not meter.task], HEAD_START)
        await self._start(awaited, 0)
        async for meter in paced(awaited):
            if (measuring := meter.task) and (left := meter.asked + timeout - time.monotonic()) > 0:
                await asyncio.wait([measuring], timeout=left)

    async def _start(self, meters: list[Meter], delay: float) -> None:
        batches: dict[Meter | str, list[Meter]] = {}
        for meter in meters:
            batches.setdefault(meter if meter.stands_alone else meter.owner, []).append(meter)
        now = time.monotonic()
        async for batch in paced(batches.values()):
            if idle := [meter for meter in batch if not meter.task]:
                task = self._scope.spawn(self._take(idle, delay), "measure")
                for meter in idle:
                    meter.task, meter.asked = task, now

    @staticmethod
    async def _take_together(queue: deque[Meter]) -> None:
        """For meters that were quick last time: a thread for each pod would cost more than all the measuring.

        If one is slow now, a further thread takes the rest.
        """
        threads: list[asyncio.Future[None]] = []
        try:
            await asyncio.sleep(HEAD_START)
            while queue and not any(thread.done() for thread in threads):
                threads.append(asyncio.ensure_future(in_own_thread(_take_in_turn, queue)))
                await asyncio.wait(threads[-1:], timeout=_HELD_UP)
            await asyncio.gather(*threads)
        except OSError as error:
            log.warning("Cannot measure disk use", err=error)
        finally:
            with contextlib.suppress(IndexError):
                while True:
                    queue.popleft().task = None

    @staticmethod
    async def _take(batch: list[Meter], delay: float) -> None:
        try:
            await asyncio.sleep(delay)
            async with fair_share((batch[0].owner, "disk-use")):
                await in_own_thread(_take_all, batch)
        except OSError as error:
            log.warning("Cannot measure disk use", err=error)
        finally:
            for meter in batch:
                meter.task = None
