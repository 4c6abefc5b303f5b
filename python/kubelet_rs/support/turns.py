"""Waiting in line, and pacing work that competes for the CPU."""

import asyncio
import contextlib
import heapq
import itertools
import os
import time
from collections.abc import AsyncIterator, Callable

PATIENCE, MOST_PATIENCE = 2.0, 14.0
_SPARE = 0.2
"""The share of idle CPU at which more work would get done."""
_arrivals = itertools.count()


def idle_seconds() -> float:
    """How long the average CPU has been idle. Where that is unknown, always."""
    try:
        with open("/proc/uptime") as file:
            return float(file.read().split()[1]) / (os.cpu_count() or 1)
    except (OSError, ValueError, IndexError):
        return time.monotonic()


class Line:
    """Waiters, lowest rank first, and equal ranks in the order of their arrival."""

    __slots__ = ("_heap",)

    def __init__(self) -> None:
        self._heap: list[tuple[float, int, asyncio.Future[None]]] = []

    def join(self, rank: float) -> asyncio.Future[None]:
        turn: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        heapq.heappush(self._heap, (rank, next(_arrivals), turn))
        return turn

    def call_next(self) -> bool:
        """False if nobody waits."""
        while self._heap:
            if not (turn := heapq.heappop(self._heap)[2]).cancelled():
                turn.set_result(None)
                return True
        return False


class _Place:
    """One caller's hold on a turnstile, until it is given up or patience ends."""

    __slots__ = ("_idle", "_leave", "_timer")

    def __init__(self, leave: Callable[[], None], idle: Callable[[], float]) -> None:
        self._leave, self._idle = leave, idle
        self._timer: asyncio.TimerHandle | None = None
        self._review_later(0, idle())

    def _review_later(self, waited: float, idle: float) -> None:
        self._timer = asyncio.get_running_loop().call_later(PATIENCE, self._review, waited + PATIENCE, idle)

    def _review(self, waited: float, idle_before: float) -> None:
        if (idle := self._idle()) - idle_before >= _SPARE * PATIENCE or waited >= MOST_PATIENCE:
            self.give_up()
        else:
            self._review_later(waited, idle)

    def give_up(self) -> None:
        if timer := self._timer:
            self._timer = None
            timer.cancel()
            self._leave()


class Turnstile:
    """Lets `width` callers in at a time: hundreds of calls at once finish no sooner in all, and each much later.

    Work that only waits, or hangs, must not hold up the queue, so a caller stops counting after `PATIENCE`. While the
    CPUs are full, it counts until `MOST_PATIENCE`: it is then slow for want of CPU, and company would slow it more.
    """

    def __init__(self, width: int, idle: Callable[[], float] = idle_seconds) -> None:
        self._free, self._idle = width, idle
        self._line = Line()

    @property
    def full(self) -> bool:
        return not self._free

    async def _enter(self, rank: float) -> None:
        if self._free:
            self._free -= 1
            return
        turn = self._line.join(rank)
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                self._leave()
            raise

    def _leave(self) -> None:
        if not self._line.call_next():
            self._free += 1

    @contextlib.asynccontextmanager
    async def passing(self, rank: float = 0) -> AsyncIterator[None]:
        await self._enter(rank)
        place = _Place(self._leave, self._idle)
        try:
            yield
        finally:
            place.give_up()
