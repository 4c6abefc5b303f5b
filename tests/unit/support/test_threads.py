"""No owner's blocking work holds up another's."""

import asyncio
import threading

import pytest

from kubelet_rs.support import threads
from kubelet_rs.support.threads import in_fair_thread, in_own_thread


async def test_a_backlog_delays_only_its_owner():
    done = []
    large = [in_fair_thread("large", done.append, "large") for _ in range(50)]
    await asyncio.gather(*large, in_fair_thread("small", done.append, "small"))
    assert done.index("small") < 25


async def test_hung_calls_hold_up_neither_other_owners_nor_their_own():
    release = threading.Event()
    hung = [asyncio.create_task(in_fair_thread(owner, release.wait)) for owner in range(12)]
    await asyncio.sleep(0)
    try:
        assert await asyncio.wait_for(asyncio.gather(in_fair_thread("new", abs, -1), in_fair_thread(0, abs, -2)), 30)
    finally:
        release.set()
    assert await asyncio.gather(*hung) == [True] * 12


async def test_cancelling_drops_a_call_that_waits_and_finishes_one_that_runs():
    began, release, done = threading.Event(), threading.Event(), []

    def work(name):
        began.set()
        release.wait()
        done.append(name)

    calls = [asyncio.create_task(in_fair_thread("pod", work, name)) for name in ("running", "waiting")]
    await asyncio.to_thread(began.wait)
    for call in calls:
        call.cancel()
    release.set()
    await asyncio.wait(calls)
    assert (done, [call.cancelled() for call in calls]) == (["running"], [True, True])


async def test_a_node_without_a_free_pid_is_an_os_error(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threads, "_elastic", threads._Pool("slow"))
    monkeypatch.setattr(threading.Thread, "start", refuse)
    with pytest.raises(OSError, match="out of PIDs"):
        await in_own_thread(print)


async def test_a_short_call_whose_caller_has_left_is_dropped():
    release, done = threading.Event(), []
    busy = [asyncio.create_task(threads.in_thread(release.wait)) for _ in range(threads._SHARED)]
    left = asyncio.create_task(threads.in_thread(done.append, "left"))
    await asyncio.sleep(0)
    left.cancel()
    release.set()
    await asyncio.gather(*busy, threads.in_thread(done.append, "later"))
    assert done == ["later"]


async def test_calls_in_a_row_share_one_thread(monkeypatch):
    monkeypatch.setattr(threads, "_elastic", threads._Pool("slow"))
    assert len({await in_own_thread(threading.get_ident) for _ in range(50)}) == 1
