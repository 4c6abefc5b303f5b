"""The kubelet under test and the Go kubelet, `kubelet` on PATH, report on the same running pods in turn."""

import json
import time
from pathlib import Path

import pytest

from harness.kube import CRIO, IDLE, RELEASE, Kubelet, container, pod
from harness.machine import MIB, SLOWDOWN, eventually, hold_memory, listening, restart
from harness.scrape import Metrics, fetch, pod_stats

pytest_plugins = ["harness.restore"]

PROMPT = {"volumeStatsAggPeriod": "1s"}
ROUTES = ("/metrics/resource", "/metrics/cadvisor", "/metrics")
# docs/stats.md gives the reasons.
NOT_SERVED = {"container_cpu_load_average_10s", "container_cpu_load_d_average_10s", "container_tasks_state"}
ONLY_ON_V2 = ("pressure", "cfs_burst", "memory_events", "memory_file_", "memory_pg", "workingset_refault")
IS_V2 = Path("/sys/fs/cgroup/cgroup.controllers").exists()
NEWER = ("creation_time", *ONLY_ON_V2) if RELEASE < 37 else ()
MOVING = {"time", "psi", "io", "usageNanoCores", "container_last_seen"}
# How far apart two readings of an idle pod may be: the first part that a figure's name has decides.
SLACK = (
    ("inodesFree", 1e6),
    ("availableBytes", 2e9),
    ("NanoSeconds", 5e7),
    ("start_time", 2),
    ("creation_time", 2),
    ("seconds", 0.05),
    ("receive_bytes", 2048),
    ("transmit_bytes", 2048),
    ("xBytes", 2048),
    ("packets_total", 20),
    ("periods", 5),
    ("usedBytes", 0),
    ("spec_", 0),
    ("Bytes", MIB),
    ("memory_failures", 0),
    ("memory", MIB),
    ("bytes", 65536),
    ("blkio", 65536),
    ("container_fs", 8),
    ("", 0),
)


def start_pods(ns):
    """One that has used CPU, memory and disk and is now idle, and one that spins against its limit."""
    writes = "; ".join(f"dd if=/dev/zero of={path} bs=1M count=2 conv=fsync" for path in ("/f", "/disk/f", "/ram/f"))
    # What is left in the page cache could be reclaimed between the two readings.
    writes += "; " + "; ".join(f"dd if=/dev/zero of={path} bs=1M count=2 oflag=direct" for path in ("/f", "/disk/f"))
    main = container(
        f"{hold_memory(20)} {writes}; seq 100000 | md5sum; echo done; {IDLE}",
        resources={"requests": {"cpu": "100m"}, "limits": {"cpu": "500m", "memory": "128Mi"}},
        volumeMounts=[{"name": name, "mountPath": f"/{name}"} for name in ("disk", "ram")],
    )
    volumes = [{"name": "disk", "emptyDir": {}}, {"name": "ram", "emptyDir": {"medium": "Memory"}}]
    idle = ns.start(pod("idle", main, volumes=volumes))
    eventually(lambda: "done" in ns.kubectl("logs", "idle"), "the pod's work to end")
    spinner = container("trap exit TERM; while :; do :; done", resources={"limits": {"cpu": "100m"}})
    return idle, ns.start(pod("busy", spinner))


def flatten(value, path=()):
    if isinstance(value, list):
        value = {entry["name"]: entry for entry in value}
    if not isinstance(value, dict):
        return {path: value}
    return {key: leaf for name in value.keys() - MOVING for key, leaf in flatten(value[name], (*path, name)).items()}


def is_filler(name, labels, value):
    """On CRI-O, cAdvisor shows a layer's device as never used, and more than traffic of a sandbox with no process."""
    if labels.get("container") == "POD":
        return not name.startswith(("container_network_", "container_memory_", "container_spec_"))
    return name.startswith("container_fs_") and value == 0


def figures(idle):
    """Everything that is said about the idle pod, and the node's fixed facts. A key ends with the figure's name."""
    found = flatten(pod_stats(idle))
    node = flatten(json.loads(fetch("/stats/summary"))["node"], ("node",))
    found |= {key: value for key, value in node.items() if key[-1] in ("capacityBytes", "inodes", "maxpid", "nodeName")}
    for route in ROUTES:
        for name, samples in Metrics(route).samples.items():
            wanted = name.startswith(("container_", "pod_", "machine_cpu", "machine_memory", "kubelet_container_log"))
            for labels, value, _ in samples if wanted and name not in NOT_SERVED | MOVING else ():
                if CRIO and is_filler(name, labels, value):
                    continue
                if labels.get("pod") == "idle" or name.startswith("machine_"):
                    found[route, *sorted(labels.items()), name] = value
    return found


def disagreements(ours, theirs):
    def agree(key):
        if CRIO and key[-1] == "startTime":  # container_start_time_seconds is compared, within two seconds
            return key in ours
        if CRIO and key == ("ephemeral-storage", "inodesUsed"):
            return ours[key] == theirs[key] + 1
        if isinstance(theirs[key], str) or key not in ours:
            # Go shows 0 for what cgroup v1 does not have.
            return ours.get(key) == theirs[key] or (not IS_V2 and any(part in key[-1] for part in ONLY_ON_V2))
        if key[-1] == "container_swap_limit_bytes" and not IS_V2:
            return True
        slack = MIB if "memory" in key else next(slack for part, slack in SLACK if part in key[-1])
        return abs(ours[key] - theirs[key]) <= slack

    unmatched = {
        key: (value, None)
        for key, value in ours.items()
        if key not in theirs and not any(part in key[-1] for part in NEWER)
    }
    return unmatched | {key: (ours.get(key), theirs[key]) for key in theirs if not agree(key)}


def cores(busy):
    return pod_stats(busy).get("cpu", {}).get("usageNanoCores", 0) / 1e9


@pytest.mark.beyond
def test_both_kubelets_report_the_same_figures(kubelet, ns, undo):
    idle, busy = start_pods(ns)
    restart(kubelet, **PROMPT)
    eventually(lambda: len(pod_stats(idle).get("volume", ())) == 3, "the volumes to be measured", 75)
    eventually(lambda: cores(busy) == pytest.approx(0.1, abs=0.02), "the busy pod to be seen at its limit", 75)
    ours = figures(idle)
    assert len(ours) > 150

    go = Kubelet("kubelet")
    undo.callback(go.stop)
    kubelet.stop()
    go.start(**PROMPT)
    eventually(lambda: listening() and Kubelet.request("/stats/summary")[0] == 200, "the Go kubelet to know its Node")
    eventually(lambda: cores(busy) == pytest.approx(0.1, abs=0.02), "the Go kubelet to see the same rate", 75)
    deadline = time.monotonic() + 30 * SLOWDOWN
    while (found := disagreements(ours, figures(idle))) and time.monotonic() < deadline:
        time.sleep(2)
    assert not found, "\n".join(f"{key}: ours {one}, Go's {other}" for key, (one, other) in found.items())
