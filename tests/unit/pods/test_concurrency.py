import asyncio

import pytest

from harness.pod_values import container, pod
from kubelet_rs.pods.explain.timeline import Timeline
from kubelet_rs.pods.sync.concurrency import Queues, default_width, rank


def test_the_queues_widen_with_the_cpus_up_to_a_cap():
    assert [default_width(cpus) for cpus in (2, 16, 192)] == [6, 34, 64]


def test_critical_pods_start_first_and_a_pod_that_failed_last():
    ordinary, critical = pod(container("main")), pod(container("main"), priority=2_000_000_000)
    early, late = Timeline(), Timeline()
    early.seen_at, late.seen_at = 1, 2
    assert rank(critical, late) < rank(ordinary, early) < rank(ordinary, late)
    early.failed("/sandbox", "no address")
    assert rank(ordinary, early) > rank(critical, early) > rank(ordinary, late)


async def test_containers_go_as_they_ask_whatever_their_pods_age_and_critical_ones_first():
    queues, served = Queues(1), []

    async def start(name, seen_at, **spec):
        timeline = Timeline()
        timeline.seen_at = seen_at
        async with queues.container_slot(pod(container("main"), **spec), timeline):
            served.append(name)

    async with queues.container_slot(pod(), Timeline()):
        starts = asyncio.gather(start("new", 2), start("old", 1), start("critical", 3, priority=2_000_000_000))
        await asyncio.sleep(0.01)
        assert not served
    await starts
    assert served == ["critical", "new", "old"]


async def test_a_wait_for_a_slot_is_one_stage_and_no_wait_is_none():
    queues, timeline = Queues(1), Timeline()

    async def start():
        async with queues.sandbox_slot(pod(container("main")), timeline):
            pass

    await start()
    assert not timeline.stages()
    async with queues.sandbox_slot(pod(), Timeline()):
        both = asyncio.gather(start(), start())
        await asyncio.sleep(0.01)
        assert [stage.kind for stage in timeline.open] == ["queue"]
    await both
    assert (len(timeline.stages()), timeline.open) == (1, [])


@pytest.mark.parametrize("kind", ["sandbox_slot", "container_slot"])
async def test_one_namespaces_wave_leaves_a_slot_for_another_and_no_more(kind):
    queues, inside, leave = Queues(2), [], asyncio.Event()

    async def start(namespace):
        item = pod(container("main"))
        item["metadata"]["namespace"] = namespace
        async with getattr(queues, kind)(item, Timeline()):
            inside.append(namespace)
            await leave.wait()

    starts = asyncio.gather(*map(start, ["wave"] * 10 + ["other", "third"]))
    await asyncio.sleep(0.01)
    assert inside == ["wave", "wave", "other"]
    leave.set()
    await starts
    assert len(inside) == 12
