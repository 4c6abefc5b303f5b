"""Work that grows with the pod count leaves the event loop room for other work."""

import asyncio
import json
from types import SimpleNamespace

import pytest

from harness.loop_turns import steps_of
from kubelet_rs.support import yielding
from kubelet_rs.support.barrier import Barrier
from kubelet_rs.support.json_lists import PIECE, json_pieces
from kubelet_rs.support.tasks import Waker


async def test_a_herd_wakes_in_order_and_a_few_at_a_time():
    barrier, woken = Barrier(), []
    wakers = [Waker(barrier) for _ in range(30)]

    async def sleeper(number):
        assert await wakers[number].wait()
        woken.append(number)

    tasks = [asyncio.create_task(sleeper(number)) for number in range(30)]
    await asyncio.sleep(0)
    for waker in [*wakers, *wakers]:
        waker.wake()
    tasks.pop(9).cancel()
    assert max(await steps_of(asyncio.gather(*tasks), lambda: len(woken))) == 1
    assert woken == [number for number in range(30) if number != 9]
    assert await wakers[0].wait(0.001) is False


async def test_nobody_goes_until_the_last_hold_has_ended():
    barrier, passed = Barrier(), []

    async def go(number):
        await barrier.wait()
        passed.append(number)

    with barrier.held():
        with barrier.held():
            tasks = [asyncio.create_task(go(number)) for number in range(5)]
            await asyncio.sleep(0.001)
        await asyncio.sleep(0.001)
    with barrier.held():
        await asyncio.sleep(0.001)
        assert not passed
    await asyncio.gather(*tasks)
    assert passed == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("count", [0, 1, 256, 257, 1000])
def test_the_pieces_of_a_list_are_one_json_value(count):
    items = [{"n": number, "note": "x" * 1000} for number in range(count)]
    pieces = list(json_pieces({"kind": "List"}, "items", (json.dumps(item).encode() for item in items)))
    assert max(map(len, pieces)) < PIECE + 2000
    assert json.loads(b"".join(pieces)) == {"kind": "List", "items": items}


async def test_paced_work_gives_the_loop_a_turn_whenever_it_has_used_up_its_own(monkeypatch):
    clock, order = SimpleNamespace(now=0), []
    monkeypatch.setattr(yielding, "time", SimpleNamespace(monotonic=lambda: clock.now))
    async for item in yielding.paced("abcde"):
        if item in "ad":
            asyncio.get_running_loop().call_soon(order.append, "|")
        order.append(item)
        clock.now += yielding.TURN * 0.4
    assert "".join(order) == "abc|de"
