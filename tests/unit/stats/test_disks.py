import asyncio
import os
import threading
import time
from types import SimpleNamespace

import pytest

from harness.fake_api import until
from kubelet_rs.stats import disks, targets
from kubelet_rs.stats.disks import Meter, Meters
from kubelet_rs.support.files import Mount


def counting(period=60, **options):
    counts = iter(range(1, 100))
    return Meter("uid", lambda _: {"n": next(counts)}, "path", period, **options)


@pytest.fixture
async def meters(monkeypatch):
    monkeypatch.setattr(disks, "HEAD_START", 0.0)
    meters = Meters()
    yield meters
    await meters.close()


async def test_a_first_reading_is_waited_for_and_a_due_one_is_not(meters):
    meter = counting()
    for _ in range(2):
        await meters.refresh([meter], 5)
        assert meter.reading == {"n": 1}
    meter.taken -= 61
    await meters.refresh([meter], 5)
    assert meter.reading == {"n": 1}
    while meter.task:
        await asyncio.sleep(0.001)
    assert meter.reading == {"n": 2}


@pytest.mark.parametrize(("age", "max_age"), [(600, None), (6, 5)])
async def test_a_reading_that_is_too_old_to_use_is_waited_for(meters, age, max_age):
    meter = counting()
    meter.taken = time.monotonic() - age
    await meters.refresh([meter], 5, max_age=max_age)
    assert meter.reading == {"n": 1}


async def test_a_costly_walk_is_repeated_less_often(meters):
    meter = counting(period=10)
    meter.taken, meter.cost = time.monotonic() - 100, 30.0
    await meters.refresh([meter], 5, max_age=5)
    assert (meter.reading, meter.task) == (None, None)
    await meters.refresh([meter], 5, max_age=5, most_rest=60)
    assert meter.reading == {"n": 1}


async def test_a_hung_file_system_holds_one_thread_and_no_other_meter(meters):
    calls, release = [], threading.Event()
    hung, other = Meter("uid", lambda path: calls.append(path) or release.wait(), "nfs", 0, may_hang=True), counting()
    while not (other.reading and calls):
        await meters.refresh([hung, other], 0.01)
        await asyncio.sleep(0.001)
    await meters.refresh([hung], 0.01)
    release.set()
    assert calls == ["nfs"] and not other.is_unknown


async def test_a_measurement_that_another_caller_began_is_waited_for(meters):
    release = threading.Event()
    slow = Meter("uid", lambda _: release.wait() and {"n": 1}, "path", 60)
    await meters.refresh([slow], 0.01)
    assert slow.is_unknown
    asyncio.get_running_loop().call_later(0.01, release.set)
    await meters.refresh([slow], 20, max_age=5)
    assert slow.reading == {"n": 1}


def test_what_cannot_be_measured_is_unknown(tmp_path):
    meter = Meter("uid", disks.local_tree(top=False), str(tmp_path), 0)
    meter.take()
    assert (meter.reading["usedBytes"], meter.reading["inodesUsed"]) == (0, 0)
    tmp_path.rmdir()
    meter.take()
    assert meter.reading is None


def test_only_plain_upper_directories_of_root_overlays_are_walked(monkeypatch):
    table = [
        ("/run/task/a/rootfs", "overlay", "rw,lowerdir=/l,upperdir=/snapshots/2/fs,workdir=/w"),
        ("/run/task/relative/rootfs", "overlay", "rw,upperdir=2/fs"),
        ("/run/task/escaped/rootfs", "overlay", "rw,upperdir=/a\\040b,workdir=/w"),
        ("/run/task/device/rootfs", "ext4", "rw"),
        ("/storage/layer/merged", "overlay", "rw,upperdir=/storage/layer/diff"),
    ]
    mounts = [Mount(point, kind, "", "/", "0:1", "", options, False) for point, kind, options in table]
    monkeypatch.setattr(targets, "read_mounts", lambda: mounts)
    assert targets.writable_layers() == {"a": "/snapshots/2/fs", "0:1": "/storage/layer/diff"}


def test_subvolumes_are_one_file_system(monkeypatch):
    numbers = {"/pool/kubelet": (0, 40), "/pool/images": (0, 41), "/pool/other/images": (0, 42), "/disk": (8, 1)}
    mounts = [("/", "8:1"), ("/pool", "0:20"), ("/pool", "0:30"), ("/pool/other", "0:31"), ("/pool/im", "0:32")]
    table = [Mount(point, "btrfs", "", "/", device, "", "", False) for point, device in mounts]
    with monkeypatch.context() as patch:
        patch.setattr(disks, "read_mounts", lambda: table)
        patch.setattr(os, "stat", lambda path: SimpleNamespace(st_dev=os.makedev(*numbers[path])))
        found = list(map(disks.device_of, numbers))
    assert found == ["0:30", "0:30", "0:31", "8:1"]


async def test_a_tree_that_has_become_slow_holds_up_no_other_pods_meter(meters, monkeypatch):
    monkeypatch.setattr(disks, "_HELD_UP", 0.01)
    go_on, calls = threading.Event(), []
    slow, quick = Meter("other", lambda _: calls.append(go_on.wait(30)), "path", 60), counting()
    try:
        for count in (1, 2):
            slow.taken = quick.taken = time.monotonic() - 61
            await meters.refresh([slow, quick], 5)
            await until(lambda: not quick.task)
            assert quick.reading == {"n": count} and slow.task
    finally:
        go_on.set()
    await until(lambda: not slow.task)
    assert calls == [True]
