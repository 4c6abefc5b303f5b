"""What the machine is and has. Reading it blocks."""

import os
import platform
from typing import NamedTuple

from kubelet_rs.cgroups.host import meminfo
from kubelet_rs.config.settings import Config
from kubelet_rs.config.thresholds import parse_thresholds
from kubelet_rs.config.usage import architecture
from kubelet_rs.generated.core import NodeSystemInfo
from kubelet_rs.model.quantity import format_binary
from kubelet_rs.model.resources import Amounts, add, parse_amounts
from kubelet_rs.support.files import list_directory

_UUID_FILES = (
    "/sys/class/dmi/id/product_uuid",
    "/proc/device-tree/system-id",
    "/proc/device-tree/vm,uuid",
    "/etc/machine-id",
)
_EVICTION_SIGNALS = {"memory.available": "memory", "nodefs.available": "ephemeral-storage"}


class Machine(NamedTuple):
    info: NodeSystemInfo
    """With no version of the runtime."""
    capacity: Amounts
    allocatable: Amounts


def _first_of(*paths: str) -> str:
    for path in paths:
        try:
            with open(path, errors="replace") as file:
                return file.read().strip("\0 \t\r\n")
        except OSError:
            continue
    return ""


def _os_image() -> str:
    try:
        return platform.freedesktop_os_release()["PRETTY_NAME"]
    except OSError:
        return "Unknown"


def in_user_namespace() -> bool:
    return _first_of("/proc/self/uid_map").split() not in ([], ["0", "0", "4294967295"])


def huge_pages(directory: str = "/sys/kernel/mm/hugepages") -> Amounts:
    pools = {}
    for name in list_directory(directory):
        size = int(name.removeprefix("hugepages-").removesuffix("kB")) * 1024
        pools[f"hugepages-{format_binary(size)}"] = size * int(_first_of(f"{directory}/{name}/nr_hugepages") or 0)
    return pools


def reserved_of(config: Config, capacity: Amounts) -> Amounts:
    """What the settings keep from pods."""
    kept = add(parse_amounts(config.kube_reserved), parse_amounts(config.system_reserved))
    for threshold in () if config.experimental_allocatable_ignore_eviction else parse_thresholds(config):
        if threshold.grace is None and (name := _EVICTION_SIGNALS.get(threshold.signal)) in capacity:
            kept = add(kept, {name: threshold.value(capacity[name])})
    return kept


def allocatable_of(config: Config, capacity: Amounts) -> Amounts:
    huge = sum(size for name, size in capacity.items() if name.startswith("hugepages-"))
    kept = add(reserved_of(config, capacity), {"memory": huge})
    return {name: max(0, amount - kept.get(name, 0)) for name, amount in capacity.items()}


def read_machine(config: Config) -> Machine:
    memory, cpus = meminfo(), os.cpu_count() or 1
    pods = min(config.max_pods, cpus * config.pods_per_core) if config.pods_per_core else config.max_pods
    capacity = {"cpu": cpus * 1000, "memory": memory["MemTotal"], "pods": pods} | huge_pages()
    if config.local_storage_capacity_isolation:
        disk = os.statvfs(config.paths.root)
        capacity["ephemeral-storage"] = disk.f_blocks * disk.f_frsize
    info: NodeSystemInfo = {
        "machineID": _first_of(*config.machine_id_file.split(",")),
        "systemUUID": _first_of(*_UUID_FILES),
        "bootID": _first_of(*config.boot_id_file.split(",")),
        "kernelVersion": os.uname().release,
        "osImage": _os_image(),
        "containerRuntimeVersion": "",
        "kubeletVersion": config.release.version,
        "kubeProxyVersion": "" if config.gate("DisableNodeKubeProxyVersion") else config.release.version,
        "operatingSystem": "linux",
        "architecture": architecture(),
    }
    if config.gate("KubeletInUserNamespace") and config.release.minor >= 37:
        info["runningInUserNamespace"] = in_user_namespace()
    if swap := memory.get("SwapTotal"):
        info["swap"] = {"capacity": swap}
    return Machine(info, capacity, allocatable_of(config, capacity))
