"""The series of /metrics that are about the process and its build."""

import mmap
import os
import platform
import resource
import time
from collections.abc import Callable

import psutil

from kubelet_rs.config.settings import Config
from kubelet_rs.support import metrics

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_PLATFORMS = {"x86_64": "amd64", "aarch64": "arm64"}
_build = metrics.gauge(
    "kubernetes_build_info",
    "Always 1. The labels give the Kubernetes version that this build stands in for.",
    *("build_date", "compiler", "git_commit", "git_tree_state", "git_version", "go_version", "major", "minor"),
    "platform",
)


def _memory(column: int) -> int:
    with open("/proc/self/statm", "rb", buffering=0) as file:
        return int(file.read(256).split()[column]) * mmap.PAGESIZE


def _open_files() -> int:
    """Since Linux 6.2, the folder's size is the count."""
    return os.stat("/proc/self/fd").st_size or len(os.listdir("/proc/self/fd")) - 1


def _process(name: str, help: str, read: Callable[[], float], kind: str = "gauge") -> None:
    metrics.ComputedGauge(f"process_{name}", help, kind=kind).read_from(lambda: [((), read())])


_process("cpu_seconds_total", "CPU time of the process.", time.process_time, "counter")
_process("virtual_memory_bytes", "The size of its address space.", lambda: _memory(0))
_process("resident_memory_bytes", "Its resident memory.", lambda: _memory(1))
_process("open_fds", "Its open files.", _open_files)
_process("max_fds", "Its limit on open files.", lambda: resource.getrlimit(resource.RLIMIT_NOFILE)[0])
metrics.gauge("process_start_time_seconds", "When it started.").set(psutil.Process().create_time())


def declare_build(config: Config) -> None:
    major, minor, *_ = config.version.removeprefix("v").split(".")
    machine, compiler = os.uname().machine, f"python{platform.python_version()}"
    _build.labels(
        "", compiler, "", "", config.version, "", major, minor, f"linux/{_PLATFORMS.get(machine, machine)}"
    ).set(1)
