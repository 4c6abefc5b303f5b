from dataclasses import replace

import pytest

from harness.pod_values import AROUND, NOW, SANDBOX, container, exited, observed, pod, running, sidecar
from kubelet_rs.model.runtime import ProbeResult
from kubelet_rs.model.views import AdmissionRejection, Ending
from kubelet_rs.pods.status.generate import End, pod_status, rejected_status, with_times_of
from kubelet_rs.pods.status.patch import acceptable, status_patch
from kubelet_rs.pods.sync.observed import CrashBackOff, Failure, gather_runs
from kubelet_rs.pods.sync.restarts import back_off_key

INIT = pod(initContainers=[container("init")])
RESTING = {"main": CrashBackOff(20, NOW - 5, back_off_key(container()))}


def summary(status):
    """The phase, the conditions that do not hold with their reasons, and each container's state."""
    unmet = {each["type"]: each.get("reason") for each in status["conditions"] if each["status"] != "True"}
    entries = [*status.get("initContainerStatuses", ()), *status["containerStatuses"]]
    states = [detail.get("reason", kind) for entry in entries for kind, detail in entry["state"].items()]
    return status["phase"], unmet, states


UNREADY = {"Ready": "ContainersNotReady", "ContainersReady": "ContainersNotReady"}
UNINITIALIZED = UNREADY | {"Initialized": "ContainersNotInitialized"}
REBOOTED = [replace(SANDBOX, id="s1", attempt=1), replace(SANDBOX, ready=False)]
CASES = {
    "about to be replaced": (
        pod(restartPolicy="OnFailure"),
        observed(exited(), replacing={"main-0": "probe"}),
        ("Running", UNREADY, ["ContainerCreating"]),
    ),
    "start called off": (
        pod(restartPolicy="Never"),
        observed(exited(code=128, reason="StartError", message="failed to create task: context canceled")),
        ("Running", UNREADY, ["ContainerCreating"]),
    ),
    "init killed with code 0": (
        pod(initContainers=[container("init")], restartPolicy="OnFailure"),
        observed(exited("init", reason="OOMKilled")),
        ("Pending", UNINITIALIZED, ["ContainerCreating", "PodInitializing"]),
    ),
    "initializing again": (
        INIT,
        observed(running("init", 1, sandbox_id="s1"), exited(code=137), sandboxes=REBOOTED),
        ("Pending", UNREADY, ["running", "Error"]),
    ),
    "init cut short with code 0": (
        INIT,
        observed(exited("init"), replacing={"init-0": "change"}),
        ("Pending", UNINITIALIZED, ["Completed", "PodInitializing"]),
    ),
    "init cannot run again": (
        INIT,
        observed(exited("init"), exited(code=137), sandboxes=REBOOTED, failures={"init": Failure("ErrImagePull", "x")}),
        ("Running", UNREADY, ["ErrImagePull", "Error"]),
    ),
    "init collected": (INIT, observed(running()), ("Running", {}, ["Completed", "running"])),
    "new": (
        pod(),
        observed(sandboxes=()),
        ("Pending", UNREADY | {"PodReadyToStartContainers": "PodSandboxNotReady"}, ["ContainerCreating"]),
    ),
    "healthy": (pod(), observed(running()), ("Running", {}, ["running"])),
    "unready": (pod(), observed(running(), probes={"main-0": ProbeResult(True)}), ("Running", UNREADY, ["running"])),
    "pulling": (
        pod(),
        observed(failures={"main": Failure("ErrImagePull", "x")}),
        ("Pending", UNREADY, ["ErrImagePull"]),
    ),
    "just exited": (pod(), observed(exited(code=1)), ("Running", UNREADY, ["Error"])),
    "backing off": (pod(), observed(exited(code=1), back_offs=RESTING), ("Running", UNREADY, ["CrashLoopBackOff"])),
    "initializing": (INIT, observed(running("init")), ("Pending", UNINITIALIZED, ["running", "PodInitializing"])),
    "initialized": (INIT, observed(exited("init")), ("Pending", UNREADY, ["Completed", "PodInitializing"])),
    "sidecar down": (
        pod(initContainers=[sidecar()]),
        observed(exited("side", 1), running()),
        ("Running", UNREADY, ["Error", "running"]),
    ),
    "gate closed": (
        pod(readinessGates=[{"conditionType": "x"}]),
        observed(running()),
        ("Running", {"Ready": "ReadinessGatesNotReady"}, ["running"]),
    ),
}


@pytest.mark.parametrize(("item", "known", "expected"), CASES.values(), ids=CASES)
def test_the_status(item, known, expected):
    assert summary(pod_status(item, known, {}, AROUND)) == expected


def test_a_final_status_closes_the_containers_whose_turn_had_come():
    failed = {"Ready": "PodFailed", "ContainersReady": "PodFailed"}
    status = pod_status(pod(), observed(stopping=True), {}, AROUND, End("Failed"))
    assert summary(status) == ("Failed", failed, ["ContainerStatusUnknown"])
    status = pod_status(INIT, observed(exited("init", 1), stopping=True), {}, AROUND, End("Failed"))
    assert summary(status)[2] == ["Error", "PodInitializing"]


def test_an_eviction_gives_its_reason_and_a_disruption_condition():
    end = End("Failed", Ending("Evicted", "low on memory", disruption="low on memory"))
    status = pod_status(pod(), observed(exited(), stopping=True), {}, AROUND, end)
    assert (status["reason"], status["message"]) == ("Evicted", "low on memory")
    assert (status["conditions"][-1]["type"], status["conditions"][-1]["reason"]) == (
        "DisruptionTarget",
        "TerminationByKubelet",
    )


def test_a_refused_pod_has_a_reason_and_no_containers():
    status = rejected_status(pod(), AdmissionRejection("OutOfcpu", "full"), {}, NOW, AROUND)
    assert (status["phase"], status["message"], "containerStatuses" in status) == (
        "Failed",
        "Pod was rejected: full",
        False,
    )


def test_times_move_only_when_a_condition_does():
    first = pod_status(pod(), observed(running()), {}, AROUND)
    assert pod_status(pod(), observed(running(), now=NOW + 60), first, AROUND) == first
    later = pod_status(pod(), observed(exited(), now=NOW + 60), first, AROUND)
    moved = {a["type"] for a, b in zip(first["conditions"], later["conditions"], strict=True) if a != b}
    assert (moved, later["startTime"]) == ({"Ready", "ContainersReady"}, first["startTime"])


def test_a_status_that_was_made_without_its_history_can_be_given_it_later():
    first = pod_status(pod(), observed(running()), {}, AROUND)
    assert with_times_of(pod_status(pod(), observed(running(), now=NOW + 60), {}, AROUND), first) == first


def test_the_last_state_outlives_the_runtimes_record_of_it():
    first = pod_status(pod(), observed(running(count=1), exited(code=3)), {}, AROUND)
    assert first["containerStatuses"][0]["lastState"]["terminated"]["exitCode"] == 3
    assert pod_status(pod(), observed(running(count=1)), first, AROUND) == first


def test_a_running_container_that_vanished_counts_as_killed():
    first = pod_status(pod(), observed(running(count=4)), {}, AROUND)
    (entry,) = pod_status(pod(), observed(previous=first), first, AROUND)["containerStatuses"]
    assert (entry["restartCount"], entry["state"]["terminated"]["exitCode"]) == (4, 137)


def test_messages_share_twelve_kibibytes():
    names = [f"c{index}" for index in range(6)]
    known = observed(*(exited(name, message="\u00e9" * 2048) for name in names))
    entries = pod_status(pod(*map(container, names)), known, {}, AROUND)["containerStatuses"]
    assert {len(entry["state"]["terminated"]["message"].encode()) for entry in entries} == {2048}


def test_a_patch_is_made_only_for_news_and_spares_foreign_conditions():
    wanted = pod_status(pod(), observed(running()), {}, AROUND)
    foreign = {"type": "example.com/gate", "status": "True"}
    current = wanted | {"conditions": [foreign, *wanted["conditions"]], "resourceClaimStatuses": []}
    assert status_patch(wanted, current) is None
    current["conditions"].append({"type": "PodResizePending", "status": "True"})
    patch = status_patch(wanted, current)
    assert patch["conditions"][-1] == {"$patch": "delete", "type": "PodResizePending"}
    assert foreign["type"] not in [each["type"] for each in patch["conditions"]]
    assert patch["podIPs"] == [{"ip": "10.0.0.5"}, {"$patch": "replace"}]


def test_a_patch_removes_the_fields_and_keys_that_our_status_lacks():
    wanted = pod_status(pod(), observed(sandboxes=()), {}, AROUND) | {"resources": {"limits": {"cpu": "1"}}}
    stale = {"nominatedNodeName": "x", "reason": "NodeLost", "podIP": "10.0.0.9", "allocatedResources": {"cpu": "1"}}
    patch = status_patch(wanted, wanted | stale | {"resources": {"limits": {"memory": "1"}, "requests": {"cpu": "1"}}})
    assert {key: patch[key] for key in stale} == dict.fromkeys(stale)
    assert patch["resources"] == {"limits": {"cpu": "1", "memory": None}, "requests": None}


@pytest.mark.parametrize(("policy", "shown"), [("OnFailure", "Completed"), ("Always", "running")])
def test_a_container_stays_terminated_where_the_api_server_would_refuse_anything_else(policy, shown):
    item = pod(initContainers=[container("init")], restartPolicy=policy)
    item["status"] = pod_status(item, observed(exited("init"), running()), {}, AROUND)
    again = observed(running("init", 1, sandbox_id="s1"), exited(code=137), sandboxes=REBOOTED)
    status = acceptable(pod_status(item, again, item["status"], AROUND), item)
    assert summary(status) == ("Pending", UNREADY, [shown, "Error"])


def test_a_final_phase_that_a_controller_has_set_is_not_undone():
    given_up = pod() | {"status": {"phase": "Failed", "reason": "Orphaned"}}
    status = acceptable(pod_status(pod(), observed(running()), {}, AROUND), given_up)
    assert (status["phase"], status["reason"]) == ("Failed", "Orphaned")


@pytest.mark.parametrize(("stopping", "address"), [(False, None), (True, "10.0.0.5")])
def test_only_a_pod_that_ends_keeps_the_address_of_its_dead_sandbox(stopping, address):
    before = pod_status(pod(), observed(running()), {}, AROUND)
    dead = observed(exited(), sandboxes=REBOOTED[1:], stopping=stopping)
    assert pod_status(pod(), dead, before, AROUND).get("podIP") == address


def test_a_user_that_the_api_server_would_refuse_is_left_out():
    user = {"uid": 2**32 - 2, "gid": 0, "supplemental_groups": []}
    assert "user" not in pod_status(pod(), observed(running(user=user)), {}, AROUND)["containerStatuses"][0]


def test_the_pods_own_figures_keep_fractions_of_a_byte():
    parts = [container(name, resources={"requests": {"memory": size}}) for name, size in (("a", "1Ki"), ("b", "10m"))]
    status = pod_status(pod(*parts), observed(), {}, AROUND._replace(pod_resources=True))
    assert status["allocatedResources"] == {"memory": "1024010m"}


def test_the_pods_own_figures_are_those_of_its_cgroup():
    limited = container(
        resources={"requests": {"cpu": "100m", "memory": "100M"}, "limits": {"cpu": "1", "memory": "1Gi"}}
    )
    other = container("other", resources={"requests": {"cpu": "1"}, "limits": {"memory": "1Gi"}})
    known, around = observed(running(), running("other")), AROUND._replace(pod_resources=True)
    status = pod_status(pod(limited, other), known, {}, around)
    assert status["allocatedResources"] == {"cpu": "1100m", "memory": "100M"}
    assert status["resources"] == {"requests": status["allocatedResources"], "limits": {"memory": "2Gi"}}


def test_what_the_go_kubelet_told_of_runs_that_it_has_removed_stays():
    item = pod(initContainers=[container("init"), sidecar("side")])
    made_up = {"terminated": {"exitCode": 0, "reason": "Completed"}}
    gone = {"terminated": {"exitCode": 255, "containerID": "containerd://side-2"}}
    user = {"linux": {"uid": 1000, "gid": 2001}}
    init = {"name": "init", "state": {"waiting": {"reason": "ErrImagePull"}}, "lastState": made_up, "restartCount": 1}
    side = {"name": "side", "state": gone, "restartCount": 2, "containerID": "containerd://side-2", "user": user}
    previous = {"phase": "Running", "initContainerStatuses": [init, side]}
    known = observed(exited(code=255), sandboxes=REBOOTED)
    status = pod_status(item, replace(known, runs=gather_runs(item, known.runtime, previous, {}, {})), previous, AROUND)
    init, side = status["initContainerStatuses"]
    assert (status["phase"], init["restartCount"], init["lastState"], side["user"]) == ("Running", 1, made_up, user)


@pytest.mark.parametrize(("source", "says_so"), [("api", False), ("file", True)])
def test_only_a_static_pod_says_that_the_runtime_has_lost_its_init_container(source, says_so):
    item = pod(initContainers=[container("init")])
    item["metadata"]["annotations"]["kubernetes.io/config.source"] = source
    before = pod_status(item, observed(exited("init"), running()), {}, AROUND)
    after = pod_status(item, observed(running(), previous=before), before, AROUND)
    was, now = (each["initContainerStatuses"][0]["state"]["terminated"] for each in (before, after))
    assert now.pop("message", "").startswith("Unable to get init container status") == says_so
    assert now == was
