"""The manager on plain directories. What it writes is noted instead, since only the kernel makes a cgroup's files."""

import asyncio
import errno
import os
from unittest.mock import Mock

import pytest

from harness.resource_fakes import GIB, MIB, Index, Node, View, container, pod
from kubelet_rs.cgroups import cgroupfs, manager
from kubelet_rs.cgroups.host import Hierarchy, Host
from kubelet_rs.cgroups.limits import CPU_BURST
from kubelet_rs.cgroups.manager import CgroupError, Cgroups
from kubelet_rs.config.settings import Config

CONTROLLERS = ("cpu", "cpuacct", "memory", "pids")
POD = "kubepods/burstable/podone"


def limited(memory="64Mi"):
    return pod("one", container(requests={"cpu": "100m"}, limits={"cpu": "250m", "memory": memory}))


@pytest.fixture
def written(tmp_path, monkeypatch):
    files = {}

    def write(path, value):
        os.stat(os.path.dirname(path))
        files[os.path.relpath(path, tmp_path)] = value

    monkeypatch.setattr(cgroupfs, "write", write)
    monkeypatch.setattr(cgroupfs, "_delegate", lambda directory: None)
    return files


@pytest.fixture
def make(tmp_path, written):
    def make(v2, index=(), **settings):
        mounts = {name: str(tmp_path if v2 else tmp_path / name) for name in CONTROLLERS}
        for directory in mounts.values():
            os.makedirs(directory, exist_ok=True)
        host = Host(Hierarchy(v2, mounts, tuple(set(mounts.values()))), max_pids=5000)
        return Cgroups(Config(**settings), "cgroupfs", Node(), Index(index), host)

    return make


async def test_v1_limits_go_to_each_controllers_tree(make, written):
    cgroups = make(False)
    await cgroups.start()
    await cgroups.ensure_pod(limited())
    assert written == {
        "cpu/kubepods/cpu.shares": 3584,
        "memory/kubepods/memory.limit_in_bytes": 8 * GIB,
        "pids/kubepods/pids.max": 5000,
        "cpu/kubepods/besteffort/cpu.shares": 2,
        f"cpu/{POD}/cpu.shares": 102,
        f"cpu/{POD}/cpu.cfs_period_us": 100_000,
        f"cpu/{POD}/cpu.cfs_quota_us": 25_000,
        f"memory/{POD}/memory.limit_in_bytes": 64 * MIB,
    }


async def test_a_burst_goes_with_its_annotation(make, written):
    cgroups, item = make(True), limited()
    await cgroups.ensure_pod(item | {"metadata": item["metadata"] | {"annotations": {CPU_BURST: "40"}}})
    assert written[f"{POD}/cpu.max.burst"] == 10_000
    await cgroups.ensure_pod(item)
    assert written[f"{POD}/cpu.max.burst"] == 0


@pytest.mark.parametrize(("burst", "reset"), [(25_000, None), (25_001, 0)])
async def test_a_burst_of_unknown_origin_stays_unless_it_forbids_the_quota(make, written, tmp_path, burst, reset):
    (tmp_path / POD).mkdir(parents=True)
    (tmp_path / POD / "cpu.max.burst").write_text(f"{burst}\n")
    await make(True).ensure_pod(limited())
    assert written.get(f"{POD}/cpu.max.burst") == reset


async def test_v2_limits_are_written_once(make, written):
    cgroups = make(True)
    await cgroups.ensure_pod(limited())
    assert written == {f"{POD}/cpu.weight": 4, f"{POD}/cpu.max": "25000 100000", f"{POD}/memory.max": 64 * MIB}
    written.clear()
    await cgroups.ensure_pod(limited())
    assert written == {}


async def test_a_memory_limit_is_not_lowered_below_the_use(make, written, tmp_path):
    cgroups = make(True)
    await cgroups.ensure_pod(limited())
    (tmp_path / POD / "memory.max").write_text(f"{64 * MIB}\n")
    (tmp_path / POD / "memory.current").write_text(f"{40 * MIB}\n")
    (tmp_path / POD / "main").mkdir()
    (tmp_path / POD / "main/cgroup.procs").write_text("4321\n")
    with pytest.raises(CgroupError, match="while it uses"):
        await cgroups.ensure_pod(limited("32Mi"))
    assert written[f"{POD}/memory.max"] == 64 * MIB
    await cgroups.ensure_pod(limited("48Mi"))
    assert written[f"{POD}/memory.max"] == 48 * MIB


async def test_the_files_of_a_pod_without_processes_do_not_keep_it_from_a_new_sandbox(make, written, tmp_path):
    cgroups = make(True)
    await cgroups.ensure_pod(limited())
    (tmp_path / POD / "memory.max").write_text(f"{64 * MIB}\n")
    (tmp_path / POD / "memory.current").write_text(f"{40 * MIB}\n")
    await cgroups.ensure_pod(limited("32Mi"))
    assert written[f"{POD}/memory.max"] == 64 * MIB
    (tmp_path / POD / "memory.current").write_text(f"{MIB}\n")
    await cgroups.ensure_pod(limited("32Mi"))
    assert written[f"{POD}/memory.max"] == 32 * MIB


@pytest.mark.parametrize(
    ("v2", "found", "lifted"),
    [
        (True, {f"{POD}/cpu.max": "25000 100000", f"{POD}/memory.max": "4096"}, ["max 100000", "max"]),
        (True, {f"{POD}/cpu.max": "max 100000", f"{POD}/memory.max": "max"}, [None, None]),
        (False, {f"cpu/{POD}/cpu.cfs_quota_us": "25000", f"memory/{POD}/memory.limit_in_bytes": "4096"}, ["-1", "-1"]),
        (False, {f"cpu/{POD}/cpu.cfs_quota_us": "-1", f"memory/{POD}/memory.limit_in_bytes": 2**63 - 4096}, [None] * 2),
    ],
)
async def test_a_limit_that_an_earlier_kubelet_set_does_not_cap_a_resize(make, written, tmp_path, v2, found, lifted):
    for file, value in found.items():
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / file).write_text(f"{value}\n")
    item = limited("1Gi")
    item["spec"]["initContainers"] = [container("init")]
    await make(v2).ensure_pod(item)
    assert [written.get(file) for file in found] == lifted


async def test_the_agent_starts_even_if_it_cannot_join_its_cgroup(make, written, monkeypatch):
    monkeypatch.setattr(cgroupfs.Cgroupfs, "move", Mock(side_effect=OSError(errno.EBUSY, "busy")))
    await make(True, kubelet_cgroups="/system.slice").start()
    assert written["kubepods/memory.max"] == 8 * GIB


async def test_the_agents_cgroup_needs_no_leading_slash(make, written):
    await make(True, kubelet_cgroups="daemons/kubelet").start()
    assert written["daemons/kubelet/cgroup.procs"] == os.getpid()


async def test_a_pod_is_listed_until_it_is_removed_from_every_tree(make, tmp_path):
    cgroups = make(False)
    await cgroups.start()
    await cgroups.ensure_pod(limited())
    (tmp_path / "pids/kubepods/podorphan/container").mkdir(parents=True)
    assert await cgroups.list_pods() == {"one", "orphan"}
    for uid in ("one", "orphan", "one"):
        await cgroups.remove_pod(uid)
    assert await cgroups.list_pods() == set()


async def test_the_burstable_class_has_its_active_pods_shares(make, written, monkeypatch):
    monkeypatch.setattr(manager, "BATCH_SECONDS", 0)
    views = [View(pod(name, container(requests={"cpu": "500m"})), active=name != "done") for name in ("a", "b", "done")]
    cgroups = make(False, views)
    await cgroups.start()
    task = asyncio.create_task(cgroups.run())
    async with asyncio.timeout(10):
        for changed, shares in ((("a", "b", "b", "done"), 1024), (("a",), 512)):
            for uid in changed:
                cgroups.pod_changed(uid)
            while written.get("cpu/kubepods/burstable/cpu.shares") != shares:
                await asyncio.sleep(0.001)
            views[0].active = False
    task.cancel()


async def test_a_reservation_is_enforced_on_its_cgroup(make, written, tmp_path):
    (tmp_path / "system").mkdir()
    settings = {"system_reserved": {"cpu": "1", "memory": "1Gi"}, "system_reserved_cgroup": "/system"}
    await make(True, enforce_node_allocatable=("system-reserved-compressible",), **settings).start()
    assert {path: value for path, value in written.items() if "system" in path} == {"system/cpu.weight": 39}


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"fail_cgroup_v1": True}, "failCgroupV1"),
        ({"cgroup_root": "/none"}, "cgroupRoot"),
        ({"enforce_node_allocatable": ("kube-reserved",), "kube_reserved_cgroup": "/none"}, "kubeReservedCgroup"),
    ],
)
async def test_a_setting_that_cannot_hold_is_named(make, settings, cause):
    with pytest.raises(CgroupError, match=cause):
        await make(False, **settings).start()


@pytest.mark.parametrize(
    ("v2", "expected"), [(True, {"kubepods/memory.reclaim": MIB}), (False, {"memory/kubepods/memory.force_empty": 0})]
)
async def test_reclaim_asks_the_kernel_and_never_fails(make, written, v2, expected):
    cgroups = make(v2)
    await cgroups.reclaim(MIB, 10)
    await cgroups.start()
    written.clear()
    await cgroups.reclaim(MIB, 10)
    assert written == expected


@pytest.mark.parametrize("code", [errno.EOPNOTSUPP, errno.ENODEV])
def test_a_threaded_or_dying_cgroup_has_no_processes(monkeypatch, code):
    monkeypatch.setattr(cgroupfs, "read_text", Mock(side_effect=OSError(code, "")))
    assert cgroupfs.processes("/any") == []
