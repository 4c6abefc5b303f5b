"""Named tasks with a parent, wake-ups with a deadline, and threads for calls that block.

An exception holds the frames that it has passed through. So those here let go of it, and of any future that has it:
that cycle, with all its variables, would wait for a full collection, which a large node seldom makes.
"""

import asyncio
import contextlib
import functools
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, ParamSpec, TypeVar

from kubelet_rs.support.logging import get_logger

P = ParamSpec("P")
T = TypeVar("T")

log = get_logger(__name__)

REPLIES_A_TURN = 8
"""A server that was behind answers hundreds of calls at once, and each answer sets a pod's next step going."""
_LONG_TURN, _FEWEST_A_TURN = 0.003, 2


class Scope:
    """Child tasks whose failures are logged, not spread. A core loop belongs in the agent's task group instead."""

    __slots__ = ("_name", "_tasks")

    def __init__(self, name: str) -> None:
        self._name = name
        self._tasks: set[asyncio.Task[Any]] = set()

    def __len__(self) -> int:
        return len(self._tasks)

    def spawn(self, work: Coroutine[Any, Any, T], name: str) -> asyncio.Task[T]:
        task = asyncio.create_task(work, name=f"{self._name}/{name}")
        self._tasks.add(task)
        task.add_done_callback(self._ended)
        return task

    def _ended(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        with contextlib.suppress(asyncio.CancelledError):  # a task holds its cancellation until it is asked
            if error := task.exception():
                log.exception("Task failed", error, task=task.get_name())

    async def close(self) -> None:
        """Cancel the children and wait for them."""
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)


class Pace:
    """Lets only so many waiters go in one turn of the event loop, so that waking thousands does not stall it.

    Their work takes several times as long while the CPUs are full. So a long turn that leaves some waiting halves the
    number, and any other turn raises it by one, up to `most`.
    """

    def __init__(self, most: int) -> None:
        self._most = self._per_turn = most
        self._gone, self._holds, self._began = 0, 0, 0.0
        self._queue: deque[asyncio.Future[None]] = deque()

    def release(self, waiter: asyncio.Future[None]) -> None:
        if waiter.done():
            return
        if self._holds or self._gone == self._per_turn:
            self._queue.append(waiter)
            return
        if not self._gone:
            self._began = time.monotonic()
            waiter.get_loop().call_soon(self._next_turn)
        self._gone += 1
        waiter.set_result(None)

    async def wait(self) -> None:
        self.release(waiter := asyncio.get_running_loop().create_future())
        await waiter

    async def after(self, call: Awaitable[T]) -> T:
        """The call's result or error, when it is the caller's turn. The wait is no part of the call's deadline."""
        try:
            result = await call
        except Exception:
            await self.wait()
            raise
        await self.wait()
        return result

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Nobody goes meanwhile."""
        self._holds += 1
        try:
            yield
        finally:
            self._holds -= 1
            self._let_go()

    def _next_turn(self) -> None:
        behind = self._queue and time.monotonic() - self._began > _LONG_TURN
        wanted = max(self._per_turn // 2, _FEWEST_A_TURN) if behind else self._per_turn + 1
        self._gone, self._per_turn = 0, min(wanted, self._most)
        self._let_go()

    def _let_go(self) -> None:
        while self._queue and not self._holds and self._gone < self._per_turn:
            self.release(self._queue.popleft())


class Waker:
    """Wakes one waiting task. A wake-up that comes while it is busy is kept for its next wait."""

    __slots__ = ("_pace", "_waiter", "_woken")

    def __init__(self, pace: Pace | None = None) -> None:
        self._pace, self._woken = pace, False
        self._waiter: asyncio.Future[None] | None = None

    def wake(self) -> None:
        self._woken = True
        self.nudge()

    def nudge(self) -> None:
        """End the present wait, if there is one, as its time-out would."""
        if self._waiter and self._pace:
            self._pace.release(self._waiter)
        elif self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    async def wait(self, timeout: float | None = None) -> bool:
        """Sleep until woken (True) or until `timeout` seconds have passed (False)."""
        if self._woken:
            await asyncio.sleep(0)  # a loop that keeps waking itself must not starve the others
        else:
            loop = asyncio.get_running_loop()
            self._waiter = loop.create_future()
            # uvloop rounds to milliseconds; the extra one keeps a timer from firing before its deadline.
            timer = None if timeout is None else loop.call_later(max(timeout, 0) + 0.001, self.nudge)
            try:
                await self._waiter
            finally:
                self._waiter = None
                if timer:
                    timer.cancel()
        woken, self._woken = self._woken, False
        return woken


_pool = ThreadPoolExecutor(4, thread_name_prefix="disk")
_series = ThreadPoolExecutor(1, thread_name_prefix="series")


async def in_thread(call: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Run a short blocking call, such as work on the node's own disk, off the event loop."""
    return await asyncio.wrap_future(_pool.submit(call, *args, **kwargs))


async def in_series(call: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """As `in_thread`, for calls that come by the hundred. Side by side, they trade the GIL at each system call."""
    return await asyncio.wrap_future(_series.submit(call, *args, **kwargs))


def _settle(result: Future[T], call: Callable[[], T]) -> None:
    try:
        result.set_result(call())
    except BaseException as error:
        result.set_exception(error)
        del result


def _start_thread(call: Callable[[], T]) -> Future[T]:
    result: Future[T] = Future()
    result.set_running_or_notify_cancel()
    threading.Thread(target=_settle, args=(result, call), name="slow", daemon=True).start()
    return result


async def in_own_thread(call: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Run a call that can hang or take long (a mount, a user's file system) where it holds up no other.

    Cancelling the caller does not stop the call. Callers bound the number of threads by having one call in flight.
    """
    return await asyncio.wrap_future(_start_thread(functools.partial(call, *args, **kwargs)))


async def finish(work: Coroutine[Any, Any, T]) -> T:
    """Await `work` to its end even if the caller is cancelled meanwhile; the cancellation is raised afterwards."""
    task = asyncio.ensure_future(work)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        while not task.done():
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.wait([task])
        if not task.cancelled():
            task.exception()
        raise
    finally:
        del task


async def all_of(*steps: Awaitable[None]) -> None:
    """Each step is seen to its end, even if another fails. Raises the error of the first that did."""
    errors = list(filter(None, await asyncio.gather(*steps, return_exceptions=True)))
    try:
        if errors:
            raise errors[0]
    finally:
        del errors, steps
