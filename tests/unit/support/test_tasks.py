"""Failures pass through the helpers for tasks and threads, and leave nothing behind."""

import asyncio
from types import SimpleNamespace

import pytest
from cycles import no_cycles

from kubelet_rs.probes.client import patience
from kubelet_rs.support.sharing import SharedCalls
from kubelet_rs.support.tasks import Scope, all_of, finish, in_own_thread, in_thread


def refuse():
    raise OSError("no")


async def fail(why="no", after=0):
    await asyncio.sleep(after)
    raise OSError(why)


async def run_out_of_patience():
    async with patience(0.001):
        await asyncio.Future()


FAILURES = {
    "in_thread": lambda: in_thread(refuse),
    "in_own_thread": lambda: in_own_thread(refuse),
    "finish": lambda: finish(fail()),
    "all_of": lambda: all_of(fail(), asyncio.ensure_future(fail())),
    "shared": lambda: SharedCalls("test").call(None, fail),
    "patience": run_out_of_patience,
}


@pytest.mark.parametrize("helper", FAILURES)
async def test_a_failure_leaves_no_cycle(helper):
    async with no_cycles():
        try:
            await FAILURES[helper]()
        except OSError:
            pass
        else:
            pytest.fail("the error was lost")


async def test_a_cancelled_task_does_not_keep_an_owner_that_holds_it():
    async def work(owner):
        await asyncio.Future()

    async with no_cycles():
        owner = SimpleNamespace()
        owner.task = Scope("test").spawn(work(owner), "work")
        await asyncio.sleep(0)
        owner.task.cancel()
        await asyncio.wait([owner.task])
        del owner


async def test_all_steps_end_before_the_error_of_the_first_is_raised():
    slow = asyncio.ensure_future(asyncio.sleep(0.02))
    with pytest.raises(OSError, match="first"):
        await all_of(fail("first", after=0.01), fail("second"), slow)
    assert slow.done()
    assert not slow.cancelled()
