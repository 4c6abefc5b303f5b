"""Work that grows with the pod count leaves the event loop room for other work."""

import asyncio
import gc
import json
import sys
from types import SimpleNamespace

import pytest

from kubelet_rs.agent import garbage
from kubelet_rs.support import pieces
from kubelet_rs.support.pieces import batches, json_pieces
from kubelet_rs.support.tasks import Pace, Waker


async def test_a_herd_wakes_in_order_and_a_few_at_a_time():
    pace, woken, seen = Pace(4), [], [0]
    wakers = [Waker(pace) for _ in range(30)]

    async def sleeper(number):
        assert await wakers[number].wait()
        woken.append(number)

    tasks = [asyncio.create_task(sleeper(number)) for number in range(30)]
    await asyncio.sleep(0)
    for waker in [*wakers, *wakers]:
        waker.wake()
    tasks.pop(9).cancel()
    for _ in range(30):
        await asyncio.sleep(0)
        seen.append(len(woken))
    assert woken == [number for number in range(30) if number != 9]
    assert max(map(int.__sub__, seen[1:], seen)) == 4
    await asyncio.gather(*tasks)
    assert await wakers[0].wait(0.001) is False


@pytest.mark.parametrize("count", [0, 1, 256, 257, 1000])
def test_the_pieces_of_a_list_are_one_json_value(count):
    items = [{"n": number} for number in range(count)]
    pieces = json_pieces({"kind": "List"}, "items", [[], *batches(items), []])
    assert json.loads(b"".join(pieces)) == {"kind": "List", "items": items}


async def collections_during(monkeypatch, states, middle_collections):
    """The states (pods, blocks) in which a full collection is made."""
    node, collections = {"pods": 0, "blocks": 300_000}, []

    def collect():
        collections.append((node["pods"], node["blocks"]))
        node["count"] = 0

    monkeypatch.setattr(garbage, "PERIOD", 0)
    monkeypatch.setattr(garbage.sys, "getallocatedblocks", lambda: node["blocks"])
    monkeypatch.setattr(gc, "collect", collect)
    monkeypatch.setattr(gc, "get_count", lambda: (0, 0, node["count"]))
    monkeypatch.setattr(garbage, "in_thread", lambda call: asyncio.sleep(0))
    task = asyncio.create_task(garbage.collect_when_needed(lambda: node["pods"]))
    for pods, blocks in states:
        node.update(pods=pods, blocks=blocks, count=middle_collections)
        for _ in range(6):
            await asyncio.sleep(0)
    task.cancel()
    await asyncio.wait([task])
    return collections


async def test_old_objects_are_collected_only_if_pods_do_not_explain_their_number(monkeypatch):
    states = (0, 300_000), (2600, 2_250_000), (2600, 2_700_000), (0, 900_000), (0, 1_000_000)
    assert await collections_during(monkeypatch, states, 0) == [(0, 900_000)]


async def test_after_work_only_a_node_with_few_pods_is_collected_and_only_once(monkeypatch):
    states = (0, 300_000), (2600, 2_250_000), (101, 375_000), (100, 375_000)
    assert await collections_during(monkeypatch, states, 1) == [(0, 300_000), (100, 375_000)]


async def test_a_node_that_has_only_lost_pods_is_collected_once(monkeypatch):
    states = (50, 330_000), (60, 336_000), (0, 300_000), (0, 300_000)
    assert await collections_during(monkeypatch, states, 0) == [(0, 300_000)]


async def test_names_that_only_the_attribute_cache_holds_are_freed(monkeypatch):
    monkeypatch.setattr(garbage, "PERIOD", 0)
    monkeypatch.setattr(garbage, "in_thread", lambda call: asyncio.sleep(0))
    names = [f"name_{number}" for number in range(1000)]
    alone = sum(map(sys.getrefcount, names))
    for name in names:
        getattr(SimpleNamespace, name, None)
    del name
    assert sum(map(sys.getrefcount, names)) > alone
    task = asyncio.create_task(garbage.collect_when_needed(lambda: 1000))
    for _ in range(3):
        await asyncio.sleep(0)
    task.cancel()
    await asyncio.wait([task])
    assert sum(map(sys.getrefcount, names)) == alone


async def test_paced_work_gives_the_loop_a_turn_whenever_it_has_used_up_its_own(monkeypatch):
    clock, order = SimpleNamespace(now=0), []
    monkeypatch.setattr(pieces, "time", SimpleNamespace(monotonic=lambda: clock.now))
    async for item in pieces.paced("abcde"):
        if item in "ad":
            asyncio.get_running_loop().call_soon(order.append, "|")
        order.append(item)
        clock.now += pieces.TURN * 0.4
    assert "".join(order) == "abc|de"
