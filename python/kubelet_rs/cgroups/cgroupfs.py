"""Cgroups as directories and files. Every call blocks, is safe to repeat, and raises OSError with the file's name."""

import contextlib
import dataclasses
import errno
import mmap
import os
import signal
import time
from collections.abc import Iterator

from kubelet_rs.cgroups.host import Hierarchy, read_text
from kubelet_rs.cgroups.limits import UNLIMITED, Limits, cpu_weight
from kubelet_rs.cgroups.names import Name, Names
from kubelet_rs.support.files import list_directory

_LIMITED = ("cpu", "memory", "pids", "hugetlb")
_DELEGATED = (*_LIMITED, "cpuset", "io")
_REMOVAL_WAITS = (0.002, 0.01, 0.05, 0.2)
_V1_NO_LIMIT = 1 << 62


def write(path: str, value: object) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_TRUNC | os.O_CLOEXEC)
    try:
        os.write(descriptor, str(value).encode())
    except OSError as error:
        raise OSError(error.errno, f"{error.strerror} (writing {value})", path) from None
    finally:
        os.close(descriptor)


def processes(directory: str) -> list[int]:
    """The processes directly in a cgroup. The kernel lists those of other PID namespaces as 0; they are left out."""
    try:
        return [pid for pid in map(int, read_text(f"{directory}/cgroup.procs").split()) if pid > 0]
    except OSError as error:
        # It is gone or going; or it is a threaded one, whose processes are listed further up.
        if error.errno not in (errno.ENOENT, errno.ENODEV, errno.EOPNOTSUPP):
            raise
        return []


class Cgroupfs:
    def __init__(self, hierarchy: Hierarchy, names: Names) -> None:
        self._hierarchy, self._names = hierarchy, names
        self._memory = hierarchy.mounts.get("memory", "")

    def exists(self, name: Name) -> bool:
        return os.path.isdir(self._memory + self._names.path(name))

    def children(self, name: Name) -> set[str]:
        path = self._names.path(name)
        return {entry for tree in self._hierarchy.trees for entry in list_directory(tree + path)}

    def ensure(self, name: Name, limits: Limits) -> None:
        self.make_directories(self._names.path(name))
        self.update(name, limits)

    def make_directories(self, path: str) -> None:
        """On v1, only where there is a limit to set: each directory costs, and the runtime makes the others."""
        mounts = self._hierarchy.mounts
        if not self._hierarchy.v2:
            for tree in {mounts[controller] for controller in (*_LIMITED, "cpuacct") if controller in mounts}:
                os.makedirs(tree + path, exist_ok=True)
            return
        directory = self._memory
        for part in filter(None, path.split("/")):
            _delegate(directory)
            directory += f"/{part}"
            with contextlib.suppress(FileExistsError):
                os.mkdir(directory)

    def update(self, name: Name, limits: Limits) -> None:
        path, mounts = self._names.path(name), self._hierarchy.mounts
        for file, value in _v2_files(limits) if self._hierarchy.v2 else _v1_files(limits):
            controller = file.partition(".")[0]
            if controller not in mounts:
                raise OSError(errno.ENOTSUP, f"the {controller} controller is not enabled", f"{path}/{file}")
            try:
                write(f"{mounts[controller]}{path}/{file}", value)
            except FileNotFoundError:
                if ".rsvd." not in file:  # kernels before 5.7 lack these
                    raise

    def lifting(self, name: Name, limits: Limits, *, own_burst: bool) -> Limits:
        """`limits`, with UNLIMITED for a CPU or memory limit that the cgroup has and they do not.

        A burst may be another program's. Unless it is known as the agent's own, it goes only if it forbids the quota.
        """

        def number(file: str) -> int:
            """Negative for none."""
            try:
                value = read_text(f"{self._hierarchy.mounts[file.partition('.')[0]]}{self._names.path(name)}/{file}")
            except FileNotFoundError:
                return -1
            return -1 if value.startswith("max") else int(value.split()[0])

        def has(v2_file: str, v1_file: str) -> bool:
            return 0 <= number(v2_file if self._hierarchy.v2 else v1_file) < _V1_NO_LIMIT

        if limits.cpu_burst is None and (
            own_burst or (limits.cpu_quota and number("cpu.max.burst") > limits.cpu_quota)
        ):
            limits = dataclasses.replace(limits, cpu_burst=0)
        if limits.cpu_quota is None and has("cpu.max", "cpu.cfs_quota_us"):
            limits = dataclasses.replace(limits, cpu_quota=UNLIMITED)
        if limits.memory is None and has("memory.max", "memory.limit_in_bytes"):
            limits = dataclasses.replace(limits, memory=UNLIMITED)
        return limits

    def is_empty(self, name: Name) -> bool:
        """Whether no process is in it, or below it."""
        return not any(processes(directory) for directory, _, _ in os.walk(self._memory + self._names.path(name)))

    def would_squeeze(self, name: Name, memory: int) -> int | None:
        """The cgroup's memory use, if `memory` would lower its limit to less than that."""
        directory = self._memory + self._names.path(name)
        files = ("max", "current") if self._hierarchy.v2 else ("limit_in_bytes", "usage_in_bytes")
        try:
            limit, usage = (read_text(f"{directory}/memory.{file}").strip() for file in files)
        except FileNotFoundError:
            return None
        lowered = limit == "max" or memory + mmap.PAGESIZE <= int(limit)
        return int(usage) if lowered and memory < int(usage) else None

    def reclaim(self, name: Name, amount: int) -> None:
        """Make the kernel take back this many bytes, or as many as it can. v1 knows no amount, and takes all it can."""
        directory = self._memory + self._names.path(name)
        if not self._hierarchy.v2:
            write(f"{directory}/memory.force_empty", 0)
            return
        with contextlib.suppress(BlockingIOError):  # there was less
            write(f"{directory}/memory.reclaim", amount)

    def move(self, pid: int, path: str) -> None:
        path = "/" + path.strip("/")
        self.make_directories(path)
        for tree in self._hierarchy.trees:
            if os.path.isdir(tree + path) and tree in self._hierarchy.mounts.values():
                write(f"{tree}{path}/cgroup.procs", pid)

    def remove(self, name: Name) -> None:
        """Remove a cgroup with all below it, killing what still runs there."""
        path = self._names.path(name)
        for tree in self._hierarchy.trees:
            for wait in _REMOVAL_WAITS:
                with contextlib.suppress(OSError):
                    _remove_tree(tree + path)
                    break
                time.sleep(wait)
            else:
                _remove_tree(tree + path)


def _delegate(directory: str) -> None:
    """Hand a v2 cgroup's controllers down to its children."""
    offered, enabled = (read_text(f"{directory}/cgroup.{file}").split() for file in ("controllers", "subtree_control"))
    for controller in _DELEGATED:
        if controller in offered and controller not in enabled:
            write(f"{directory}/cgroup.subtree_control", f"+{controller}")


def _remove_tree(top: str) -> None:
    try:
        os.rmdir(top)
    except FileNotFoundError:
        pass
    except OSError:
        directories = [directory for directory, _, _ in os.walk(top, topdown=False)]
        for pid in {pid for directory in directories for pid in processes(directory)} - {os.getpid()}:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        for directory in directories:
            with contextlib.suppress(FileNotFoundError):
                os.rmdir(directory)


def _spelt(limit: int, unlimited: str) -> int | str:
    return unlimited if limit == UNLIMITED else limit


def _v1_files(limits: Limits) -> Iterator[tuple[str, object]]:
    if limits.cpu_shares is not None:
        yield "cpu.shares", limits.cpu_shares
    if limits.cpu_quota is not None:
        yield "cpu.cfs_period_us", limits.cpu_period
        yield "cpu.cfs_quota_us", _spelt(limits.cpu_quota, "-1")
    if limits.pids is not None:
        yield "pids.max", limits.pids
    for size, most in limits.huge_pages:
        yield f"hugetlb.{size}.limit_in_bytes", most
        yield f"hugetlb.{size}.rsvd.limit_in_bytes", most
    if limits.memory is not None:  # last, as the one that the kernel may refuse
        yield "memory.limit_in_bytes", _spelt(limits.memory, "-1")


def _v2_files(limits: Limits) -> Iterator[tuple[str, object]]:
    if limits.cpu_shares is not None:
        yield "cpu.weight", cpu_weight(limits.cpu_shares)
    if limits.cpu_burst is not None:
        yield "cpu.max.burst", 0  # the kernel refuses a quota below the burst in force
    if limits.cpu_quota is not None:
        yield "cpu.max", f"{_spelt(limits.cpu_quota, 'max')} {limits.cpu_period}"
    if limits.cpu_burst:
        yield "cpu.max.burst", limits.cpu_burst
    if limits.pids is not None:
        yield "pids.max", limits.pids
    for size, most in limits.huge_pages:
        yield f"hugetlb.{size}.max", most
        yield f"hugetlb.{size}.rsvd.max", most
    if limits.memory_min is not None:
        yield "memory.min", limits.memory_min
    if limits.memory_low is not None:
        yield "memory.low", limits.memory_low
    if limits.memory_high is not None:
        yield "memory.high", _spelt(limits.memory_high, "max")
    if limits.memory is not None:
        yield "memory.max", _spelt(limits.memory, "max")
