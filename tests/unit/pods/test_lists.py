"""A long list is taken over many turns of the event loop, and no worker acts on half of it."""

import asyncio
import copy
from unittest.mock import AsyncMock, Mock

import pytest
from fake_api import until
from pod_values import pod

from kubelet_rs.model.pods import SEEN, SOURCE, uid_of
from kubelet_rs.pods.index import Index
from kubelet_rs.pods.manager import PodManager
from kubelet_rs.runtime.records import Listing
from kubelet_rs.sources.sink import API, FILE, seen_now
from kubelet_rs.support import pieces
from kubelet_rs.support.tasks import Pace

RUNNING = [f"running-{number}" for number in range(20)]


def named(name, source=API):
    made = pod()
    made["metadata"] |= {"name": name, "uid": name, "annotations": {SOURCE: source, SEEN: seen_now()}}
    return made


class Node:
    """Notes how many pods have claimed their resources whenever one is judged or read. Neither then goes further."""

    def __init__(self):
        self.claimed, self.judged, self.read, self.index, synced = [], {}, {}, Index(), asyncio.Event()
        synced.set()
        parts = Mock(pace=Pace(4), client=None)
        parts.resources.admit = AsyncMock(side_effect=lambda pod, adopted: self.claimed.append(uid_of(pod)))
        parts.admission.admit = lambda worker: self._note(self.judged, worker.uid)
        parts.cri.call_if_present = lambda _, request, timeout: self._note(self.read, request["pod_sandbox_id"])
        self.pods = PodManager(parts, self.index, [API, FILE], synced)
        self.pods.found = {uid: Listing("ns", uid, API, ready=True, sandboxes=[uid]) for uid in RUNNING}

    async def _note(self, notes, uid):
        notes[uid] = len(self.claimed)
        await asyncio.Future()

    def removed(self):
        return [uid for uid, worker in self.index.workers.items() if worker.removed]


@pytest.fixture
async def node(monkeypatch):
    monkeypatch.setattr(pieces, "TURN", -1)
    yield (node := Node())
    await node.pods.tasks.close()


async def test_running_pods_claim_their_resources_before_any_is_judged_or_resumed(node):
    await node.pods.replace(API, [named("older"), *map(named, RUNNING), named("newer")])
    await until(lambda: len(node.judged) + len(node.read) == len(RUNNING) + 2)
    assert list(node.judged.items()) == [("older", len(RUNNING)), ("newer", len(RUNNING))]
    assert node.read == dict.fromkeys(RUNNING, len(RUNNING))


async def test_a_source_that_ends_in_the_middle_of_a_list_neither_preempts_nor_orphans_its_pods(node):
    taking = asyncio.create_task(node.pods.replace(API, list(map(named, RUNNING))))
    while not node.index.workers:
        await asyncio.sleep(0)
    await node.pods.replace(FILE, [named("static", FILE)])
    assert len(node.index.workers) < len(RUNNING)
    await taking
    await until(lambda: node.judged)
    assert node.judged == {"static": len(RUNNING)}
    assert node.removed() == []


async def test_only_pods_that_the_whole_list_lacks_are_removed(node):
    listed = list(map(named, RUNNING))
    await node.pods.replace(API, copy.deepcopy(listed[1:]))
    assert node.removed() == RUNNING[:1]
    await node.pods.replace(API, listed[1:-1])
    assert sorted(node.removed()) == [RUNNING[0], RUNNING[-1]]
