"""A frozen or forgetful runtime, a full disk, truncated state and a stuck pod. Steps of the clock are in tests/vm."""

import contextlib
import errno
import itertools
import os
import signal
import subprocess
import threading
import time
from pathlib import Path

import grpc
import pytest

from harness.kube import CRIO, IDLE, RUNTIME_PROCESS, condition, container, pids_with, pod
from harness.machine import (
    LEASE_PATH,
    MIB,
    NODE_PATH,
    alive,
    api_down,
    assert_released,
    conditions,
    cri,
    eventually,
    holds,
    identities,
    kill_container,
    restart,
    restarted,
    runtime_down,
    write_static_pod,
)
from harness.proxies import RuntimeProxy
from harness.queues import WIDTH, hang_calls, queue_behind_hung_containers, waits
from harness.scrape import Metrics, pod_stats
from harness.workloads import expect_events, run

pytest_plugins = ["harness.restore"]
ROOT = Path("/var/lib/kubelet")
CHECKPOINTS = (
    "cpu_manager_state",
    "memory_manager_state",
    "dra_manager_state",
    "allocated_pods_state",
    "actuated_pods_state",
    "graceful_node_shutdown_state",
    "device-plugins/kubelet_internal_checkpoint",
)


def delete(ns, *items):
    for item in items:
        ns.api.call("DELETE", f"{ns.path}/pods/{item['metadata']['name']}")
    for item in items:
        ns.gone(item["metadata"]["name"])


def assert_undisturbed(ns, before, records):
    after = ns.get("pods", before["metadata"]["name"])
    assert (after["metadata"]["uid"], alive(before)) == (before["metadata"]["uid"], records)
    assert (identities(after), conditions(after)["Ready"]) == (identities(before), conditions(before)["Ready"])


def test_what_changed_while_the_watch_was_lost_is_caught_up_from_a_long_list(kubelet, api, ns):
    padding = {"annotations": {"padding": '"],[{' * 25_000}}
    padded = (pod(name) | {"metadata": {"name": name, **padding}} for name in ("steady", "expiring", "doomed"))
    steady, expiring, doomed = (ns.start(item) for item in padded)
    records = alive(steady)
    kubelet.process.send_signal(signal.SIGSTOP)
    try:
        ns.create("configmaps", {"metadata": {"name": "later"}})  # so that the watch's version is too old to resume
        with api_down(api):
            pass
        expiring["spec"]["activeDeadlineSeconds"] = 1
        api.call("PUT", f"{ns.path}/pods/expiring", expiring | {"metadata": ns.get("pods", "expiring")["metadata"]})
        api.call("DELETE", f"{ns.path}/pods/doomed?gracePeriodSeconds=0")
        ns.create("pods", pod("late"))
    finally:
        kubelet.process.send_signal(signal.SIGCONT)
    ns.until("late", condition, "the new pod to be ready", 90)
    ns.until("expiring", lambda item: item["status"].get("reason") == "DeadlineExceeded", "the deadline", 90)
    assert_released(doomed)
    assert_undisturbed(ns, steady, records)


def test_a_frozen_runtime_costs_no_pod_and_its_backlog_runs_once(api, ns):
    probe = run("true") | {"periodSeconds": 1, "timeoutSeconds": 4, "failureThreshold": 2}
    steady = ns.start(pod("steady", container(livenessProbe=probe, readinessProbe=probe)))
    doomed, records = ns.start(pod("doomed")), alive(steady)
    runtime = pids_with(RUNTIME_PROCESS)[0]
    os.kill(runtime, signal.SIGSTOP)
    try:
        renewed = api.get(LEASE_PATH)["spec"]["renewTime"]
        late = ns.create("pods", pod("late"))
        api.call("DELETE", f"{ns.path}/pods/doomed")
        holds(lambda: condition(api.get(NODE_PATH)), "the node to stay ready", 12)
        eventually(lambda: api.get(LEASE_PATH)["spec"]["renewTime"] != renewed, "the lease to be renewed", 10)
    finally:
        os.kill(runtime, signal.SIGCONT)
    assert restarted(0)(ns.until("late", condition, "the new pod to be ready"))
    assert [record.name for record in alive(late)] == ["late", "main"]
    ns.gone("doomed")
    assert_released(doomed)
    assert_undisturbed(ns, steady, records)


@pytest.mark.skipif(CRIO, reason="only containerd can be made to lose it")
@pytest.mark.beyond
def test_a_container_whose_state_the_runtime_has_lost_is_replaced_and_not_taken_for_done(kubelet, ns):
    """containerd cannot read the state of a task that is paused while it starts."""
    item = ns.start(pod("lost", container("trap 'exit 0' TERM; sleep 86400 & wait"), restartPolicy="OnFailure"))
    identity = alive(item)[1].id
    kubelet.stop()
    subprocess.run(["ctr", "-n", "k8s.io", "task", "pause", identity], check=True)
    with runtime_down():
        pass
    subprocess.run(["ctr", "-n", "k8s.io", "task", "resume", identity], check=True)
    # Waiting would be no use: the container runs, yet the runtime goes on refusing to look.
    holds(lambda: len(alive(item)) == 1, "the state to stay unknown")
    with pytest.raises(grpc.RpcError, match="CONTAINER_UNKNOWN"):
        cri("RuntimeService/ExecSync", (1, identity), (2, "true"))
    kubelet.start()
    ns.until("lost", restarted(1), "a second run")


def fill(directory):
    """Use up the blocks and the inodes of a small file system."""
    for size in (MIB, 0):
        with pytest.raises(OSError) as caught:
            for number in itertools.count():
                (directory / f"filler-{size}-{number}-{time.monotonic()}").write_bytes(bytes(size))
        assert caught.value.errno == errno.ENOSPC


@pytest.mark.beyond
def test_a_full_disk_costs_no_running_pod_and_the_rest_catches_up(kubelet, ns, undo):
    """Eviction for disk space is off here, so that the disk stays full."""
    disk = Path("/run/lab/small")
    disk.mkdir(exist_ok=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m,nr_inodes=400", "tmpfs", disk], check=True)
    undo.callback(subprocess.run, ["umount", "--lazy", disk], check=True)
    flag = f"--root-dir={disk}/root"
    settings = {"podLogsDir": f"{disk}/logs", "evictionHard": {"memory.available": "100Mi"}}
    restart(kubelet, flag, **settings)
    ns.create("configmaps", {"metadata": {"name": "config"}, "data": {"key": "old"}})
    main = container(
        "trap exit TERM; while :; do echo talk; sleep 1 & wait; done",
        volumeMounts=[{"name": "config", "mountPath": "/config"}],
    )
    steady = ns.start(pod("steady", main, volumes=[{"name": "config", "configMap": {"name": "config"}}]))
    doomed, records = ns.start(pod("doomed")), alive(steady)

    def key():
        return ns.kubectl("exec", "steady", "--", "cat", "/config/key")

    kubelet.stop()
    fill(disk)
    ns.patch("configmaps", "config", {"data": {"key": "new"}})
    late = ns.create("pods", pod("late"))
    restart(kubelet, flag, **settings)
    expect_events(ns, "steady", "FailedMount")
    eventually(lambda: "o space left" in ns.kubectl("events", "--for=pod/late"), "an event that names the cause")
    assert key() == "old"
    delete(ns, doomed)

    for filler in list(disk.glob("filler-*")):
        filler.unlink()
    ns.until("late", condition, "the new pod to be ready")
    eventually(lambda: key() == "new", "the update", 90)
    assert_undisturbed(ns, steady, records)
    delete(ns, steady, late)
    assert_released(steady, late, doomed)


@pytest.mark.beyond
def test_truncated_state_files_cost_no_pod(kubelet, ns, undo):
    mirror = write_static_pod(undo, ns.name, pod("static", container(IDLE), hostNetwork=True))
    items = [ns.start(pod("steady")), ns.until(mirror, condition, "the mirror pod")]
    records = [alive(item) for item in items]
    for share in (0.5, 0):
        kubelet.stop(signal.SIGKILL)
        for path in {*(ROOT / name for name in CHECKPOINTS), *ROOT.glob("kubelet-rs/*.json")}:
            path.parent.mkdir(exist_ok=True)
            whole = path.read_bytes() if path.exists() else b'{"policyName":"none","checksum":1}'
            path.write_bytes(whole[: int(len(whole) * share)])
            undo.callback(path.unlink, missing_ok=True)
        kubelet.start()
        ns.start(pod(f"new-{int(share * 100)}", hostNetwork=True))
        for item, before in zip(items, records, strict=True):
            assert_undisturbed(ns, item, before)


@pytest.mark.beyond
def test_a_stuck_pod_never_makes_the_node_not_ready(kubelet, api, ns, undo):
    """The node turns NotReady after three minutes without a relist, so what counts is that relists go on."""
    proxy = undo.enter_context(contextlib.closing(RuntimeProxy()))
    settings = {"containerRuntimeEndpoint": proxy.endpoint, "nodeStatusUpdateFrequency": "1s"}
    restart(kubelet, **settings)
    stuck, freed = ns.start(pod("stuck")), threading.Event()
    undo.callback(freed.set)
    ids, ready = [record.id.encode() for record in alive(stuck)], conditions(api.get(NODE_PATH))["Ready"]
    proxy.before = lambda _, request: any(known in request for known in ids) and freed.wait()
    api.call("DELETE", f"{ns.path}/pods/stuck")
    restart(kubelet, **settings)

    other = ns.start(pod("other"))
    kill_container(other)
    ns.until("other", restarted(1), "another pod's restart")
    eventually(lambda: pod_stats(other).get("containers"), "its statistics")
    since = time.time()
    eventually(lambda: Metrics("/metrics").total("kubelet_pleg_last_seen_seconds") > since, "a relist", 20)
    assert conditions(api.get(NODE_PATH))["Ready"]["lastTransitionTime"] == ready["lastTransitionTime"]
    assert ns.get("pods", "stuck"), "the pod was reported gone while it still ran"
    freed.set()
    ns.gone("stuck")
    assert_released(stuck)


@pytest.mark.beyond
def test_in_a_burst_critical_pods_go_first_and_hung_sandboxes_stop_no_other(kubelet, api, ns, undo):
    asked, freed = hang_calls(kubelet, undo, "RunPodSandbox", b"hung-")
    ns.start(pod("first"))
    hung = [ns.create("pods", pod(f"hung-{number}")) for number in range(4 * WIDTH)]
    last = ns.create("pods", pod("ordinary"))
    eventually(lambda: waits(ns, "ordinary") == ["queue"], "a queue")
    assert not (ROOT / "pods" / last["metadata"]["uid"] / "volumes").exists()
    ns.start(pod("urgent", priorityClassName="system-node-critical"))
    ns.until("ordinary", condition, "the last pod to be ready")
    places = [next(at for at, request in enumerate(asked) if name in request) for name in (b"urgent", b"ordinary")]
    assert places[0] < places[1]
    for item in hung:
        api.call("DELETE", f"{ns.path}/pods/{item['metadata']['name']}")
    freed.set()
    for item in hung:
        ns.gone(item["metadata"]["name"])
    assert_released(*hung)


@pytest.mark.beyond
def test_many_containers_start_a_few_at_a_time_and_hung_ones_stop_no_other(kubelet, api, ns, undo):
    asked, freed = hang_calls(kubelet, undo, "CreateContainer", b"hung-")
    hung, (doomed, _) = queue_behind_hung_containers(ns, asked, "doomed", "ordinary")
    api.call("DELETE", f"{ns.path}/pods/doomed")
    ns.start(pod("urgent", priorityClassName="system-node-critical"))
    ns.until("ordinary", condition, "the last pod to be ready", 120)
    places = [next(at for at, request in enumerate(asked) if name in request) for name in (b"urgent", b"ordinary")]
    assert places[0] < places[1]
    ns.gone("doomed")
    assert not any(b"doomed" in request for request in asked)
    freed.set()
    for item in hung:
        assert restarted(0)(ns.until(item["metadata"]["name"], condition, "a hung container to start", 120))
    delete(ns, *hung)
    assert_released(doomed, *hung)


@pytest.mark.beyond
def test_many_resizes_go_a_few_at_a_time_and_hung_ones_stop_no_other(kubelet, ns, undo):
    asked, freed = hang_calls(kubelet, undo, "UpdateContainerResources")
    small, large = ({"requests": {"memory": "8Mi"}, "limits": {"memory": size}} for size in ("32Mi", "48Mi"))
    names = [f"p{number}" for number in range(4 * WIDTH)]
    for name in names:
        ns.create("pods", pod(name, container(resources=small)))
    before = [ns.until(name, condition, "the pod to be ready", 120) for name in names]
    for name in names:
        ns.patch("pods", f"{name}/resize", {"spec": {"containers": [{"name": "main", "resources": large}]}})
    eventually(lambda: "queue" in waits(ns, names[-1]), "a queue")
    eventually(lambda: len(asked) == len(names), "every resize to be asked for", 120)
    freed.set()
    for name, item in zip(names, before, strict=True):
        after = ns.until(name, lambda p: p["status"]["containerStatuses"][0].get("resources") == large, "its size")
        assert identities(after) == identities(item)
    delete(ns, *before)
