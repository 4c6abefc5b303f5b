"""Volumes on a real file system. Mounting needs root, as the agent does."""

import contextlib
import os
import random
import subprocess
import threading

import pytest

from harness.pod_values import pod
from kubelet_rs import _native
from kubelet_rs.model.paths import Paths
from kubelet_rs.volumes import local, mounting, teardown
from kubelet_rs.volumes.atomic import File, write_files
from kubelet_rs.volumes.errors import VolumeError
from kubelet_rs.volumes.host_path import set_up_host_path
from kubelet_rs.volumes.mounting import bind, is_mount_point, mount_memory
from kubelet_rs.volumes.ownership import apply_fs_group
from kubelet_rs.volumes.spec import VolumeSpec
from kubelet_rs.volumes.subpaths import bind_sub_path, remove_mount_point


@pytest.fixture
def root(tmp_path):
    subprocess.run(["mount", "-t", "tmpfs", "--make-private", "tmpfs", tmp_path], check=True)
    (tmp_path / "theirs").mkdir()
    (tmp_path / "theirs/data").write_text("precious")
    yield tmp_path
    assert (tmp_path / "theirs/data").read_text() == "precious"
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


def test_an_update_swaps_all_files_at_once_and_an_equal_one_nothing(tmp_path):
    write_files(str(tmp_path), {"a": File(b"1", 0o644), "deep/b": File(b"2", 0o600)}, None)
    first = os.readlink(tmp_path / "..data")
    write_files(str(tmp_path), {"a": File(b"1", 0o644), "deep/b": File(b"2", 0o600)}, None)
    assert os.readlink(tmp_path / "..data") == first
    (tmp_path / "nested").mkdir()
    write_files(str(tmp_path), {"c": File(b"3", 0o644)}, None)
    assert set(os.listdir(tmp_path)) == {"..data", os.readlink(tmp_path / "..data"), "c", "nested"}


def test_an_update_that_was_cut_short_is_completed(tmp_path):
    write_files(str(tmp_path), {"a": File(b"1", 0o644)}, None)
    (tmp_path / "a").unlink()
    (tmp_path / "..2020_01_01_00_00_00.1").mkdir()
    (tmp_path / "..data_tmp").symlink_to("..2020_01_01_00_00_00.1")
    write_files(str(tmp_path), {"a": File(b"1", 0o644)}, None)
    assert (tmp_path / "a").read_text() == "1" and len(os.listdir(tmp_path)) == 3


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"a": b"12"}, {"a": b"1"}),
        ({"a": b"1"}, {"a": b"12"}),
        ({"a": b"1", "d/b": b"2"}, {"a": b"1"}),
        ({"a": b"1"}, {"a/b": b"1"}),
        ({"a/b": b"1"}, {"a": b"1"}),
        ({"a": b""}, {}),
        ({}, {"d/e/f": b"", "d/g": b"1"}),
    ],
)
def test_any_difference_is_an_update(tmp_path, before, after):
    for files in (before, after):
        write_files(str(tmp_path), {path: File(data, 0o644) for path, data in files.items()}, None)
    version = (tmp_path / "..data").resolve()
    assert {str(path.relative_to(version)) for path in version.rglob("*") if path.is_file()} == set(after)
    assert {path: (tmp_path / path).read_bytes() for path in after} == after
    assert set(os.listdir(tmp_path)) == {"..data", version.name, *(path.split("/")[0] for path in after)}


@pytest.mark.parametrize(
    ("group", "directory", "file"), [(None, (0, 0, 0o755), (5, 0, 0o200)), (7, (0, 7, 0o2755), (5, 7, 0o640))]
)
def test_owners_and_modes(tmp_path, group, directory, file):
    write_files(str(tmp_path), {"d/a": File(b"1", 0o4200, owner=5)}, group)
    found = [(tmp_path / name).stat() for name in ("..data", "d", "d/a")]
    assert [(each.st_uid, each.st_gid, each.st_mode & 0o7777) for each in found] == [directory, directory, file]


def test_an_update_that_does_not_fit_names_its_file_and_leaves_the_volume_as_it_was(root):
    (volume := root / "volume").mkdir()
    mount_memory(str(volume), "tmpfs", ["size=65536"])
    write_files(str(volume), {"a": File(b"1", 0o644)}, None)
    before = set(os.listdir(volume))
    with pytest.raises(OSError, match=r"No space left on device: '.*/big'"):
        write_files(str(volume), {"a": File(b"2", 0o644), "big": File(bytes(1 << 20), 0o644)}, None)
    assert (set(os.listdir(volume)), (volume / "a").read_text()) == (before, "1")


@pytest.mark.parametrize("path", ["", "/etc/x", "../x", "a/../../x", "..data", ".", "x" * 256])
def test_a_file_cannot_be_placed_outside_its_volume(tmp_path, path):
    with pytest.raises(VolumeError, match="invalid path"):
        write_files(str(tmp_path), {path: File(b"", 0o644)}, None)


def test_fs_group_follows_no_link_and_trusts_a_matching_root_only_when_told_to(root):
    volume = root / "volume"
    volume.mkdir()
    (volume / "link").symlink_to(root / "theirs")
    apply_fs_group(str(volume), pod(securityContext={"fsGroup": 7}))
    assert ((root / "theirs").stat().st_gid, (root / "theirs/data").stat().st_gid) == (0, 0)
    (volume / "late").touch()
    os.chown(volume / "late", 0, 0)
    apply_fs_group(str(volume), pod(securityContext={"fsGroup": 7, "fsGroupChangePolicy": "OnRootMismatch"}))
    assert (volume / "late").stat().st_gid == 0
    apply_fs_group(str(volume), pod(securityContext={"fsGroup": 7}))
    assert ((volume / "late").stat().st_gid, (volume / "late").stat().st_mode & 0o660) == (7, 0o660)


def test_fs_group_changes_just_what_differs_in_a_mixed_tree(root):
    dice, volume = random.Random(1), root / "volume"
    entries = [volume / f"{outer}/{inner}" for outer in range(10) for inner in range(20)]
    for path in entries:
        path.parent.mkdir(parents=True, exist_ok=True)
        if dice.random() < 0.2:
            path.symlink_to(root / "theirs/data")
            continue
        path.touch()
        os.chown(path, 0, dice.choice([0, 7]))
        path.chmod(dice.choice([0o600, 0o664, 0o755]))
    before = {path: path.lstat().st_mode for path in entries if not path.is_symlink()}
    apply_fs_group(str(volume), pod(securityContext={"fsGroup": 7}))
    assert all((path.stat().st_gid, path.stat().st_mode) == (7, mode | 0o660) for path, mode in before.items())
    assert all((path.stat().st_gid, path.stat().st_mode & 0o2770) == (7, 0o2770) for path in volume.iterdir())
    assert (root / "theirs/data").stat().st_gid == 0


def test_a_link_swapped_in_mid_way_never_gets_mounted(root):
    volume, target, done = root / "volume", str(root / "target/0"), threading.Event()
    (volume / "real").mkdir(parents=True)
    (volume / "link").symlink_to(root / "theirs")

    def swap():
        while not done.is_set():
            for name in ("real", "link"):
                try:
                    os.rename(volume / name, volume / "sub")
                    os.rename(volume / "sub", volume / name)
                except OSError:
                    os.rmdir(volume / "sub")  # made on demand, while neither was in place

    swapper, mounted = threading.Thread(target=swap), 0
    swapper.start()
    try:
        for _ in range(300):
            try:
                bind_sub_path(str(volume), "sub", target, threading.Event())
            except (OSError, VolumeError):
                continue
            mounted += 1
            assert os.listdir(target) == []
            remove_mount_point(target)
    finally:
        done.set()
        swapper.join()
    assert mounted


@pytest.mark.parametrize(
    "place",
    [
        "volumes/kubernetes.io~empty-dir/v/inner",
        "volumes/kubernetes.io~nfs/v",
        "volume-subpaths/v/c/0",
        "volumes/x~y/v",
    ],
)
def test_teardown_unmounts_and_never_deletes_through_a_mount(root, place):
    (point := root / "pods/uid" / place).mkdir(parents=True)
    bind(str(root / "theirs"), str(point))
    assert is_mount_point(str(point))
    assert take_down(root) == []
    teardown.remove_pod_directory(str(root / "pods/uid"))
    assert not (root / "pods/uid").exists()


def take_down(root):
    """Returns the problems."""
    problems = teardown.remove_sub_paths(str(root / "pods/uid"))
    return problems + [
        step.problem for step in teardown.remove_volumes(Paths(str(root)), "uid", csi=True) if step.problem
    ]


def test_data_written_under_a_missing_mount_is_kept_and_holds_up_no_other_volume(root):
    files = [root / f"pods/uid/volumes/kubernetes.io~{kind}/v/file" for kind in ("nfs", "empty-dir")]
    for file in files:
        file.parent.mkdir(parents=True)
        file.touch()
    assert len(take_down(root)) == 1
    with pytest.raises(VolumeError):
        teardown.remove_pod_directory(str(root / "pods/uid"))
    assert [file.exists() for file in files] == [True, False]


def test_taking_down_a_sub_path_leaves_the_nodes_own_mounts_below_its_source(root):
    subprocess.run(["mount", "--make-shared", root], check=True)
    (disk := root / "host/part/disk").mkdir(parents=True)
    bind_sub_path(str(root / "host"), "part", target := f"{root}/pods/uid/volume-subpaths/v/c/0", threading.Event())
    mount_memory(str(disk), "tmpfs", [])
    assert is_mount_point(f"{target}/disk")
    assert take_down(root) == []
    assert is_mount_point(str(disk)) and not os.path.exists(target)


def test_a_busy_mount_is_detached_unless_a_disk_is_behind_it(root):
    for name, source in (("server", "server:/export"), ("disk", "/dev/disk")):
        (point := root / name).mkdir()
        _native.mount(source, str(point), "tmpfs", 0, "")
        with open(point / "file", "w"), contextlib.suppress(OSError):
            mounting.unmount(str(point))
    assert [is_mount_point(str(root / name)) for name in ("server", "disk")] == [False, True]


@pytest.mark.parametrize("leaves_table", [True, False])
def test_an_unmount_that_hangs_is_made_once_and_judged_by_the_mount_table(root, monkeypatch, leaves_table):
    (point := root / "point").mkdir()
    mount_memory(str(point), "tmpfs", [])
    calls, server, real = [], threading.Event(), mounting._unmount

    def hang(path):
        calls.append(path)
        server.wait()

    if leaves_table:
        real(str(point))
    monkeypatch.setattr(mounting, "_unmount", hang)
    monkeypatch.setattr(mounting, "UNMOUNT_TIMEOUT", 0.01)
    for _ in range(2):
        with contextlib.nullcontext() if leaves_table else pytest.raises(TimeoutError):
            mounting.unmount(str(point))
    server.set()
    assert len(calls) == 1


def test_a_local_volume_that_was_mounted_but_never_got_its_group_gets_it_at_the_next_attempt(root):
    paths, item = Paths(str(root)), pod(securityContext={"fsGroup": 7})
    persistent = {"metadata": {}, "spec": {"local": {"path": str(root / "theirs")}}}
    request = VolumeSpec("pv", "local", {}, persistent=persistent)
    os.makedirs(point := paths.volume(item["metadata"]["uid"], local.LOCAL, "pv"))
    bind(str(root / "theirs"), point)
    for running, group in ((True, 0), (False, 7)):
        local.set_up_local(paths, item, request, running, print, threading.Event())
        assert (root / "theirs/data").stat().st_gid == group


def test_fs_group_stops_when_its_pod_no_longer_needs_it_and_leaves_the_root_for_last(root):
    (volume := root / "volume").mkdir()
    for name in range(2000):
        (volume / str(name)).touch()
    (cancelled := threading.Event()).set()
    with pytest.raises(OSError, match="canceled"):
        apply_fs_group(str(volume), pod(securityContext={"fsGroup": 7}), cancelled)
    assert volume.stat().st_gid == 0


@pytest.mark.parametrize(
    ("name", "kind", "problem"),
    [
        ("file", "DirectoryOrCreate", "directory, it's a File"),
        (".", "Socket", "socket file, it's a Directory"),
        ("pipe", "File", "file, it's a named pipe"),
        ("missing", "BlockDevice", "block device: No such file or directory"),
    ],
)
async def test_a_host_path_of_the_wrong_type_is_told_apart_from_a_missing_one(tmp_path, name, kind, problem):
    (tmp_path / "file").touch()
    os.mkfifo(tmp_path / "pipe")
    spec = VolumeSpec("data", "hostPath", {"hostPath": {"path": f"{tmp_path}/{name}", "type": kind}})
    with pytest.raises(VolumeError, match=f"is not a {problem}$"):
        await set_up_host_path("uid", spec)
