"""Calls that block, run off the event loop.

| The call is | Use |
|---|---|
| Short, and its cost is no tenant's choice | `in_thread` |
| As long as a pod makes it, or on a pod's path | `in_fair_thread` |
| Likely to hang or wait, and its caller has one in flight | `in_own_thread` |
"""

import asyncio
import contextlib
import errno
import functools
import queue
import threading
import weakref
from collections.abc import AsyncIterator, Callable, Hashable
from typing import ParamSpec, TypeVar

from kubelet_rs.support.priority_semaphore import PrioritySemaphore
from kubelet_rs.support.tasks import finish

P = ParamSpec("P")
T = TypeVar("T")

_MOST_STUCK = 64
"""Slow or hung calls of one owner, beyond which its next one waits."""
_LINGER = 5.0

_SHARED = 4


class _Pool:
    """Threads that hand results straight to the event loop, without ThreadPoolExecutor's second future.

    It has `most` threads, which stay. Without that, every call has a thread at once, and idle ones end.
    """

    def __init__(self, name: str, most: int | None = None) -> None:
        self._name, self._most, self._started = name, most, 0
        self._jobs: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._idle: queue.SimpleQueue[None] = queue.SimpleQueue()

    def grow(self) -> bool:
        if self._started == self._most:
            return False
        try:
            threading.Thread(target=self._work, name=self._name, daemon=True).start()
        except RuntimeError as error:
            raise OSError(errno.ENOMEM, f"the node is out of PIDs or memory: {error}") from None
        self._started += 1
        return True

    def submit(self, call: Callable[[], T]) -> asyncio.Future[T]:
        if self._most or not self._claim_idle():
            self.grow()
        result: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._jobs.put(functools.partial(self._run, call, result))
        return result

    def _claim_idle(self) -> bool:
        try:
            self._idle.get_nowait()
        except queue.Empty:
            return False
        return True

    def _work(self) -> None:
        while True:
            try:
                self._jobs.get(timeout=None if self._most else _LINGER)()
            except queue.Empty:
                if self._claim_idle():
                    return

    def _run(self, call: Callable[[], T], result: asyncio.Future[T]) -> None:
        if self._most and result.cancelled():
            return
        try:
            settle = functools.partial(result.set_result, call())
        except BaseException as error:
            settle = functools.partial(result.set_exception, error)
        if not self._most:
            self._idle.put(None)
        with contextlib.suppress(RuntimeError):  # the loop is closed
            result.get_loop().call_soon_threadsafe(lambda: result.cancelled() or settle())


_pool, _elastic = _Pool("disk", _SHARED), _Pool("slow")


def start_shared_threads() -> None:
    """Left to start on first use, they could find that a pod has taken the node's last PID."""
    while _pool.grow():
        pass


async def in_thread(call: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Run a short blocking call on the node's own files. All such calls share four threads."""
    return await _pool.submit(functools.partial(call, *args, **kwargs))


async def in_own_thread(call: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Run a call where it waits for no other and holds up none. Raises OSError if no thread can be had.

    Cancelling the caller does not stop the call. Callers bound the number of threads by having one call in flight.
    """
    return await _elastic.submit(functools.partial(call, *args, **kwargs))


class _Share:
    def __init__(self) -> None:
        self.threads = asyncio.Semaphore(_MOST_STUCK)
        self.current = PrioritySemaphore(1, None, hold=1.0)


_shares: weakref.WeakValueDictionary[Hashable, _Share] = weakref.WeakValueDictionary()
_all_owners = PrioritySemaphore(4, None, hold=0.05)


@contextlib.asynccontextmanager
async def fair_share(owner: Hashable) -> AsyncIterator[None]:
    """Each owner, usually a pod's UID, does one piece of work at a time, and owners take turns. Do not nest it.

    So a pod's backlog is its own. A piece stops holding up other owners after 50 ms, and its own owner after a second.
    """
    share = _shares.get(owner) or _shares.setdefault(owner, _Share())
    async with share.threads, share.current.slot(), _all_owners.slot():
        yield


async def in_fair_thread(owner: Hashable, call: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Run a call within its owner's `fair_share`. It may hang.

    If the caller is cancelled, a call that still waits is dropped, and one that has begun is seen to its end.
    """
    async with fair_share(owner):
        return await finish(in_own_thread(call, *args, **kwargs))
