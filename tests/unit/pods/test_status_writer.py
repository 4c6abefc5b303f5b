"""Status writes when the API server is slower than the node."""

import asyncio
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

from harness.fake_api import until
from harness.pod_values import container, pod
from kubelet_rs.apiserver.client import ApiError
from kubelet_rs.pods.status.writer import StatusWriter
from kubelet_rs.support.priority_semaphore import PrioritySemaphore
from kubelet_rs.support.tasks import Scope


@pytest.fixture
async def rig():
    rig = SimpleNamespace(written=[], answer=asyncio.Event())

    async def patch(path, body, whole):
        rig.written.append((path.name, body["status"]["phase"]))
        await rig.answer.wait()
        return {"metadata": {"resourceVersion": "2"}}

    def writer(name):
        target, made = pod(container()), StatusWriter(SimpleNamespace(patch=patch), tasks, slots)
        made.aim(target | {"metadata": target["metadata"] | {"name": name}, "status": {}})
        return made

    tasks, slots, rig.writer = Scope("test"), PrioritySemaphore(1), writer
    yield rig
    await tasks.close()


async def test_a_pod_that_waited_for_its_turn_sends_only_its_newest_status_or_none_if_it_is_gone(rig):
    first, second, gone = writers = [rig.writer(name) for name in ("first", "second", "gone")]
    for each in writers:
        each.report({"phase": "Pending"})
    await until(lambda: rig.written)
    second.report({"phase": "Running"})
    gone.aim(None)
    rig.answer.set()
    await asyncio.gather(first.flush(), second.flush(), gone.flush())
    assert rig.written == [("first", "Pending"), ("second", "Running")]


async def test_the_servers_copy_shares_what_agrees_and_keeps_what_differs(rig):
    ours = {"phase": "Running", "containerStatuses": [{"name": "main", "state": {}}], "podIP": "10.0.0.1"}
    theirs = {"phase": "Failed", "containerStatuses": [{"name": "main", "state": {}}], "nominatedNodeName": "other"}
    (writer := rig.writer("p")).report(ours)
    compact = writer.compact(theirs)
    assert compact == theirs
    assert compact["containerStatuses"] is ours["containerStatuses"]


@pytest.mark.parametrize("refusal", [ApiError(422, "Invalid", 'Pod "squid" is invalid'), ApiError(404, "NotFound", "")])
async def test_a_refused_status_is_sent_again_while_the_watch_shows_the_pod(refusal):
    reply = {"metadata": {"resourceVersion": "2"}}
    patch = AsyncMock(side_effect=[refusal, reply])
    writer = StatusWriter(SimpleNamespace(patch=patch), Scope("test"), PrioritySemaphore(1))
    writer.aim(pod())
    writer.report({"phase": "Running"})
    await writer.flush()
    assert patch.await_count == 2


def shown(writer, version, **status):
    meta = writer.target["metadata"] | {"resourceVersion": version}
    writer.aim(writer.target | {"metadata": meta, "status": status})


@pytest.mark.parametrize("watch_is_first", [True, False])
async def test_a_field_that_the_server_drops_is_not_sent_again_but_anothers_change_is_put_right(rig, watch_is_first):
    (writer := rig.writer("p")).report({"phase": "Running", "resources": {"limits": {"cpu": "1"}}})
    await until(lambda: rig.written)
    if watch_is_first:
        shown(writer, "2", phase="Running")
    rig.answer.set()
    await writer.flush()
    for version in ("2", "3"):
        shown(writer, version, phase="Running")
        await writer.flush()
    assert len(rig.written) == 1
    shown(writer, "4", phase="Pending")
    rig.answer.clear()
    await until(lambda: len(rig.written) == 2)
