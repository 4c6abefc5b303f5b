"""Single turns in a pod's life, on the in-process node. The fixture also holds the rules that the stories do."""

import asyncio
import json

import pytest

from harness.fake_node.node import PROBE, container, pod
from kubelet_rs.model.release import OLDEST
from kubelet_rs.model.views import AdmissionRejection
from kubelet_rs.sources.sink import API
from kubelet_rs.support import metrics
from kubelet_rs.transport.rpc import RpcError

CRITICAL = {"priority": 2_000_001_000}


def asking(cpu, **fields):
    return container(resources={"requests": {"cpu": cpu, "memory": "32Mi"}}, **fields)


def outcome(node, name="p"):
    return node.status(name)["phase"], node.status(name).get("reason")


def started(node, *items):
    for item in items:
        node.add(item)
    node.advance(6)


def scrape():
    lines = asyncio.run(metrics.render()).decode().splitlines()
    return {name: float(value) for name, value in (each.rsplit(" ", 1) for each in lines if each[0] != "#")}


def until(node, check):
    for _ in range(20_000):
        if check():
            return
        node.advance(0.001)
    pytest.fail("it never happened")


# Restarts of the agent.


@pytest.mark.parametrize("successor_is_removed", [False, True])
def test_a_replaced_run_is_not_taken_for_finished_while_its_successor_is_only_created(node, successor_is_removed):
    started(node, pod("p", restartPolicy="OnFailure"))
    node.api.edit("p", lambda spec: spec["containers"][0].update(image="app:2"))
    node.runtime.failures["StartContainer"] = 1
    until(node, lambda: len(node.runtime.containers) == 2)
    node.advance(0.3)
    node.restart()
    if successor_is_removed:
        node.runtime.forget(list(node.runtime.containers)[-1])
    node.advance(10)
    assert outcome(node) == ("Running", None) and "running" in node.entry("p")["state"]
    assert node.entry("p")["image"] == "app:2"


def test_an_eviction_holds_across_a_restart_though_the_container_exits_with_0(node):
    started(node, pod("p", restartPolicy="OnFailure"))
    (run,) = node.running("p")
    node.evict("p")
    until(node, lambda: run.signalled)
    node.restart()
    node.advance(10)
    assert (run.exit_code, outcome(node)) == (0, ("Failed", "Evicted"))


def test_a_failed_liveness_probe_holds_across_a_restart(node):
    started(node, pod("p", container(livenessProbe=PROBE), restartPolicy="OnFailure"))
    (run,) = node.running("p")
    run.sick = True
    until(node, lambda: run.signalled)
    node.restart()
    node.advance(10)
    assert (outcome(node), node.entry("p")["restartCount"]) == (("Running", None), 1)


@pytest.mark.parametrize(("policy", "phase"), [("Always", "Running"), ("OnFailure", "Running"), ("Never", "Failed")])
def test_after_a_reboot_init_containers_run_again_unless_the_policy_is_never(node, policy, phase):
    started(node, pod("p", initContainers=[container("setup", "exit 1 0")], restartPolicy=policy))
    node.reboot()
    node.advance(15)
    assert outcome(node) == (phase, None)
    assert [each.name for each in node.runtime.history] == ["setup", "main"] * (1 if phase == "Failed" else 2)


def test_an_init_container_that_had_succeeded_is_shown_to_crash_in_a_new_sandbox(node):
    """Under OnFailure, the API server lets nothing but another `terminated` follow an exit with 0."""
    node.add(pod("p", initContainers=[container("setup", "exit 2 1")], restartPolicy="OnFailure"))
    until(node, lambda: node.running("p"))
    node.runtime.exit(node.running("p")[0], 0)
    node.advance(5)
    node.reboot()
    node.advance(12)
    assert node.entry("p", "setup")["state"]["waiting"]["reason"] == "CrashLoopBackOff"


def test_a_pod_that_no_longer_fits_after_a_reboot_is_rejected_but_one_that_had_finished_is_not(node):
    job = pod("job", asking("2"), restartPolicy="Never")
    started(node, pod("p", asking("2")), job)
    node.kill()
    node.runtime.exit(node.running("job")[0], 0)
    node.reboot()
    node.machine.capacity()["cpu"] = 1000
    node.start()
    node.advance(10)
    assert (outcome(node), outcome(node, "job")) == (("Failed", "OutOfcpu"), ("Succeeded", None))


# Restarts of all containers.


RESTART_ALL = [{"action": "RestartAllContainers", "exitCodes": {"operator": "NotIn", "values": [0]}}]


def runs(node):
    return [each.name for each in node.runtime.history]


def test_an_exit_code_that_a_reboot_leaves_can_restart_all_containers(node):
    side = container("side", restartPolicy="Always", restartPolicyRules=RESTART_ALL)
    started(node, pod("p", initContainers=[side], restartPolicy="Never"))
    node.reboot()
    node.advance(15)
    assert (outcome(node), runs(node)) == (("Running", None), ["side", "main"] * 2)


@pytest.mark.parametrize("sandbox_stopped", [False, True])
def test_a_sidecar_that_was_stopped_for_a_finished_job_does_not_run_it_again_after_a_restart(node, sandbox_stopped):
    side = container("side", "stubborn", restartPolicy="Always", restartPolicyRules=RESTART_ALL)
    started(node, pod("p", initContainers=[side], restartPolicy="Never"))
    sidecar, main = node.running("p")
    node.runtime.exit(main, 0)
    until(node, lambda: sidecar.signalled)
    node.restart()
    node.runtime.exit(sidecar, 143)
    if sandbox_stopped:
        node.runtime.kill_sandbox(sidecar.sandbox)
    node.advance(15)
    assert (outcome(node), runs(node)) == (("Succeeded", None), ["side", "main"])


def test_restarts_of_all_containers_come_once_a_second_and_never_back_off(node):
    main = container(script="exit 0.01 1", restartPolicy="Never", restartPolicyRules=RESTART_ALL)
    node.add(pod("p", main, restartPolicy="Never"))
    node.advance(10)
    assert 6 <= len(runs(node)) <= 10 and "BackOff" not in node.reasons("p")


# Endings.


def test_a_deadline_that_passed_in_a_reboot_is_the_reason_why_the_pod_failed(node):
    started(node, pod("p", restartPolicy="Never", activeDeadlineSeconds=20))
    node.reboot(down_for=30)
    node.advance(40)
    assert outcome(node) == ("Failed", "DeadlineExceeded")


def test_a_deadline_fails_the_pod(node):
    node.referee.excused.add(node.add(pod("p", activeDeadlineSeconds=20)))
    node.advance(18)
    assert outcome(node) == ("Running", None)
    node.advance(6)
    assert outcome(node) == ("Failed", "DeadlineExceeded") and not node.running("p")


def test_a_pod_that_a_controller_has_failed_is_stopped_and_keeps_that_phase(node):
    node.referee.excused.add(node.add(pod("p")))
    node.advance(5)
    node.api.set_status("p", phase="Failed", reason="NodeLost")
    node.advance(5)
    assert outcome(node) == ("Failed", "NodeLost") and node.entry("p")["state"]["terminated"]["exitCode"] == 0


def test_a_shorter_grace_period_wins(node):
    started(node, pod("p", container(script="stubborn")))
    node.api.remove("p", 300)
    node.advance(5)
    node.api.remove("p", 8)
    node.advance(12)
    assert not node.api.pods and node.runtime.history[0].exit_code == 137


def test_a_failing_post_start_hook_kills_the_container_and_backs_off(node):
    node.referee.excused.add(node.add(pod("p", container(lifecycle={"postStart": {"exec": {"command": ["false"]}}}))))
    node.advance(25)
    assert len(node.runtime.history) == 3 and not node.running("p") and "FailedPostStartHook" in node.reasons("p")
    assert node.entry("p")["state"]["waiting"]["reason"] == "CrashLoopBackOff"


def test_dead_containers_beyond_the_nodes_limit_are_removed_and_do_not_run_again(make_node):
    node = make_node(maximum_dead_containers=1)
    started(node, *(pod(name, container("a", "exit 1 0"), container("b"), restartPolicy="Never") for name in "pq"))
    node.advance(70)
    assert sorted(each.name for each in node.runtime.containers.values()) == ["a", "b", "b"]
    assert {node.entry(name, "a")["state"]["terminated"]["reason"] for name in "pq"} == {"Completed"}


# Starts that fail.


@pytest.mark.parametrize(
    ("item", "reason", "cause"),
    [
        (pod("p", runtimeClassName="absent"), "FailedCreatePodSandBox", 'RuntimeClass "absent" not found'),
        (pod("p", container(lifecycle={"stopSignal": "SIGUSR1"})), "UnsupportedField", "lifecycle.stopSignal"),
        (pod("p", container(securityContext={"runAsNonRoot": True})), "Failed", "image will run as root"),
    ],
)
def test_a_pod_that_cannot_start_stays_pending_and_says_why(node, item, reason, cause):
    started(node, item)
    assert outcome(node) == ("Pending", None) and not node.runtime.history
    assert any(event[1] == reason and cause in event[2] for event in node.events), node.events


def test_many_failing_containers_do_not_starve_the_last(node):
    failing = [container(f"c{n}", image="missing:1", imagePullPolicy="Never") for n in range(60)]
    started(node, pod("p", *failing, container()))
    assert [each.name for each in node.running("p")] == ["main"]


# Admission.


def test_a_new_pod_waits_for_the_room_of_one_that_was_deleted_by_force(node):
    started(node, pod("old", asking("3", script="stubborn")))
    node.api.remove("old", 0)
    started(node, pod("p", asking("3")), pod("late", asking("3")))
    assert (outcome(node), outcome(node, "late")) == (("Running", None), ("Failed", "OutOfcpu"))


@pytest.mark.parametrize(("policy", "phase"), [("Always", "Succeeded"), ("OnFailure", "Failed")])
def test_a_critical_pod_preempts_no_more_than_it_needs(node, policy, phase):
    started(node, pod("small", asking("1"), restartPolicy=policy), pod("large", asking("3")))
    node.referee.excused.add(node.api.pods["small"]["metadata"]["uid"])
    started(node, pod("p", asking("1"), **CRITICAL), pod("huge", asking("5"), **CRITICAL))
    assert [outcome(node, name) for name in ("p", "large", "small", "huge")] == [
        *[("Running", None)] * 2,
        (phase, "Preempting"),
        ("Failed", "UnexpectedAdmissionError"),
    ]
    assert node.conditions("small")["DisruptionTarget"]["reason"] == "TerminationByKubelet"


def test_a_closed_gate_refuses_new_pods_only(node):
    started(node, pod("old"))
    node.admission.gates = [lambda _: AdmissionRejection("NodeShutdown", "the node is shutting down")]
    started(node, pod("p"))
    assert (outcome(node, "old"), outcome(node)) == (("Running", None), ("Failed", "NodeShutdown"))


# Resizes.


def cpu(node, name="p"):
    return node.entry(name)["resources"]["requests"]["cpu"], node.status(name)["allocatedResources"]["cpu"]


def test_a_deferred_resize_is_not_granted_by_a_reboot_but_by_room(node):
    started(node, pod("p", asking("1")), pod("other", asking("2")))
    node.resize("p", cpu="3")
    node.advance(3)
    node.reboot()
    node.advance(10)
    assert (cpu(node), node.conditions("p")["PodResizePending"]["reason"]) == (("1", "1"), "Deferred")
    node.api.remove("other", 5)
    node.advance(5)
    assert cpu(node) == ("3", "3") and not node.conditions("p").keys() & {"PodResizePending", "PodResizeInProgress"}


def test_after_a_reboot_a_deferred_resize_does_not_take_the_room_of_a_pod_that_waits_for_its_plugin(node):
    started(node, pod("p", asking("1")), pod("other", asking("2")))
    node.resize("p", cpu="3")
    node.advance(3)
    node.machine.await_plugins = lambda item: asyncio.sleep(5 if item["metadata"]["name"] == "other" else 0)
    node.reboot()
    node.advance(15)
    assert (node.status("other")["phase"], cpu(node)) == ("Running", ("1", "1"))


def test_the_room_of_a_pod_that_is_refused_after_a_reboot_goes_to_a_deferred_resize(node):
    node.machine.labels["zone"] = "a"
    started(node, pod("p", asking("1")), pod("other", asking("2"), nodeSelector={"zone": "a"}))
    node.resize("p", cpu="3")
    node.advance(3)
    node.machine.labels.clear()
    node.machine.await_plugins = lambda item: asyncio.sleep(5 if item["metadata"]["name"] == "other" else 0)
    node.reboot()
    node.advance(15)
    assert (node.status("other")["reason"], cpu(node)) == ("NodeAffinity", ("3", "3"))


@pytest.mark.parametrize("order", ["pq", "qp"])
def test_deferred_resizes_keep_their_order_across_a_restart(node, order):
    started(node, pod("p", asking("1")), pod("q", asking("1")), pod("other", asking("2")))
    for name in order:
        node.resize(name, cpu="3")
        node.advance(2)
    node.restart()
    node.advance(5)
    node.api.remove("other", 5)
    node.advance(5)
    assert [cpu(node, name) for name in order] == [("3", "3"), ("1", "1")]


def test_a_pending_resize_dates_from_its_last_change_of_reason(make_node):
    node = make_node(release=OLDEST)
    started(node, pod("p", asking("1")), pod("other", asking("2")))
    times = []
    for wanted in ("9", "3", "3500m"):
        node.resize("p", cpu=wanted)
        node.advance(2)
        times.append(node.conditions("p")["PodResizePending"]["lastTransitionTime"])
    assert times[0] < times[1] == times[2] == node.conditions("p")["PodResizePending"]["lastProbeTime"]


def test_a_resize_that_was_taken_back_loses_its_place_in_the_queue(node):
    started(node, pod("p", asking("1")), pod("q", asking("1")), pod("other", asking("2")))
    for name, wanted in (("p", "3"), ("p", "1"), ("q", "3"), ("p", "3")):
        node.resize(name, cpu=wanted)
        node.advance(2)
    node.api.remove("other", 5)
    node.advance(5)
    assert (cpu(node), cpu(node, "q")) == (("1", "1"), ("3", "3"))


def test_workers_are_counted_by_where_their_pods_stand(node):
    slow = container(lifecycle={"preStop": {"sleep": {"seconds": 20}}})
    started(node, pod("p"), pod("leaving", slow, terminationGracePeriodSeconds=30), pod("refused", asking("9")))
    node.api.remove("leaving", 30)
    node.advance(2)
    series = {name: value for name, value in scrape().items() if name.startswith("kubelet_working_pods")}
    counted = [name for name, value in series.items() if value == 1]
    kinds = ("sync", "terminating", "terminated")
    assert counted == [f'kubelet_working_pods{{config="desired",lifecycle="{each}",static=""}}' for each in kinds]
    assert len(series) == 15


def test_sandboxes_with_a_user_namespace_are_counted(node):
    before = scrape()
    started(node, pod("plain"))
    node.runtime.failures |= {"RunPodSandbox": 1, "CreateContainer": 2}
    started(node, pod("p", hostUsers=False))
    node.advance(60)
    names = [f"kubelet_started_user_namespaced_pods{kind}_total" for kind in ("", "_errors")]
    assert [scrape()[name] - before[name] for name in names] == [2, 2]


def test_resizes_are_counted(make_node):
    node = make_node(release=OLDEST)
    started(node, pod("p", asking("1")), pod("other", asking("2")))
    before = scrape()
    for wanted, reason in (("9", "infeasible"), ("3", "deferred")):
        node.resize("p", cpu=wanted)
        node.advance(2)
        assert scrape()[f'kubelet_pod_pending_resizes{{reason="{reason}"}}'] == 1
    node.api.remove("other", 5)
    node.advance(5)
    after = scrape()
    for name in (
        'container_requested_resizes_total{operation="increase",requirement="requests",resource="cpu"}',
        'container_requested_resizes_total{operation="decrease",requirement="requests",resource="cpu"}',
        'pod_infeasible_resizes_total{reason_detail="insufficient_node_allocatable"}',
        'pod_deferred_accepted_resizes_total{retry_trigger="pods_removed"}',
        'pod_resize_duration_milliseconds_count{success="true"}',
    ):
        assert after[f"kubelet_{name}"] - before.get(f"kubelet_{name}", 0) == 1, name
    assert after["kubelet_pod_in_progress_resizes"] == 0


@pytest.mark.parametrize("steps", range(5, 100, 10))
def test_a_resize_restarts_its_container_once_wherever_the_agent_dies(node, steps):
    started(node, pod("p", asking("1", resizePolicy=[{"resourceName": "cpu", "restartPolicy": "RestartContainer"}])))
    node.resize("p", cpu="2")
    node.restart_after_steps(steps)
    node.advance(20)
    assert (cpu(node), node.entry("p")["restartCount"]) == (("2", "2"), 1)


def test_a_memory_limit_is_not_lowered_below_what_is_in_use(node):
    started(node, pod("p", container(resources={"requests": {"memory": "1Ki"}, "limits": {"memory": "64Mi"}})))

    def limit(text):
        node.api.edit("p", lambda spec: spec["containers"][0]["resources"]["limits"].update(memory=text))
        node.advance(3)
        return node.running("p")[0].config["linux"]["resources"]["memory_limit_in_bytes"]

    assert (
        limit("512Ki") == 64 << 20 and "below current usage" in node.conditions("p")["PodResizeInProgress"]["message"]
    )
    assert limit("2Mi") == 2 << 20 and "PodResizeInProgress" not in node.conditions("p")


def test_a_resize_error_is_told_once_with_the_size_that_failed(node):
    started(node, pod("p", container(resources={"requests": {"memory": "1Ki"}, "limits": {"memory": "64Mi"}})))
    node.api.edit("p", lambda spec: spec["containers"][0]["resources"]["limits"].update(memory="512Ki"))
    node.advance(60)
    (message,) = [message for _, reason, message in node.events if reason == "ResizeError"]
    told = json.loads(message.removeprefix("Pod resize error: "))
    assert told["containers"][0]["resources"]["limits"] == {"memory": "512Ki"}
    assert told["error"] == node.conditions("p")["PodResizeInProgress"]["message"]


def test_a_pod_level_memory_limit_below_the_whole_pods_use_changes_nothing(node):
    sizes = {"requests": {"memory": "1Mi"}, "limits": {"memory": "64Mi"}}
    started(node, pod("p", container("a"), container("b"), resources=sizes))
    told = []

    def tell_sandbox(resources, **_):
        told.append(resources["memory_limit_in_bytes"])
        return {}

    node.runtime.UpdatePodSandboxResources = tell_sandbox
    node.machine.would_squeeze = lambda name, limit: 40 << 20 if limit < 40 << 20 else None
    node.machine.is_empty = lambda name: False

    def limits(text):
        node.api.edit("p", lambda spec: spec["resources"]["limits"].update(memory=text))
        node.advance(3)
        return {told[-1], *(run.config["linux"]["resources"]["memory_limit_in_bytes"] for run in node.running("p"))}

    assert limits("32Mi") == {64 << 20} and node.conditions("p")["PodResizeInProgress"]["reason"] == "Error"
    assert limits("48Mi") == {48 << 20} and "PodResizeInProgress" not in node.conditions("p")


def test_a_container_that_is_stopped_for_a_dead_sandbox_has_not_succeeded_whatever_its_own_policy(node):
    started(node, pod("p", container(restartPolicy="Never"), restartPolicy="OnFailure"))
    node.runtime.kill_sandbox(*node.runtime.sandboxes.values())
    node.advance(10)
    assert outcome(node) == ("Running", None) and node.entry("p")["restartCount"] == 1


@pytest.mark.parametrize(("shown_id", "count"), [(None, 3), ("fake://purged", 4)])
def test_restarts_are_counted_on_from_the_status_where_the_go_kubelet_numbered_a_run_anew(node, shown_id, count):
    started(node, pod("p", initContainers=[container("side", restartPolicy="Always")]))
    node.kill()
    (run,), entry = node.running("p", "side"), node.entry("p", "side")
    entry = entry | {"restartCount": 3, "containerID": shown_id or entry["containerID"]}
    node.api.set_status("p", initContainerStatuses=[entry])
    node.start()
    node.advance(5)
    assert (node.running("p", "side"), node.entry("p", "side")["restartCount"]) == ([run], count)
    node.runtime.exit(run, 1)
    node.advance(5)
    assert node.entry("p", "side")["restartCount"] == count + 1


def test_from_v1_36_a_resize_waits_for_a_node_that_has_become_too_small_to_grow_again(node):
    started(node, pod("p", asking("1")))
    node.machine.room["cpu"] = 2000
    node.resize("p", cpu="3")
    node.advance(2)
    assert node.conditions("p")["PodResizePending"]["reason"] == "Deferred"
    node.machine.room["cpu"] = 4000
    node.loop.call_soon(node.admission.offer_room)
    node.advance(2)
    assert cpu(node) == ("3", "3")


def test_a_debug_container_that_ignores_its_signal_does_not_use_up_a_sidecars_grace_period(node):
    started(node, pod("p", initContainers=[container("side", restartPolicy="Always")]))
    node.api.edit("p", lambda spec: spec.update(ephemeralContainers=[container("debug", "stubborn")]))
    node.advance(2)
    node.api.remove("p", 30)
    node.advance(5)
    assert [each.name for each in node.running("p")] == ["debug"]


def test_a_pod_with_no_grace_period_has_a_second_for_its_hooks(node):
    main = container(lifecycle={"preStop": {"exec": {"command": ["false"]}}})
    started(node, pod("p", main, terminationGracePeriodSeconds=0, activeDeadlineSeconds=20))
    node.referee.excused.add(node.api.pods["p"]["metadata"]["uid"])
    node.advance(30)
    assert "FailedPreStopHook" in node.reasons("p")


def test_a_pre_stop_hook_that_finds_the_runtime_down_runs_when_it_is_back(node, monkeypatch):
    outages = [RpcError("UNAVAILABLE", "connection refused"), RpcError("UNKNOWN", "server is not initialized yet")]
    ran = []

    def execute(container_id, **_):
        if outages:
            raise outages.pop(0)
        ran.append(node.runtime.containers[container_id].running)

    started(node, pod("p", container(lifecycle={"preStop": {"exec": {"command": ["drain"]}}})))
    monkeypatch.setattr(node.runtime, "ExecSync", execute)
    node.api.remove("p", 30)
    node.advance(25)
    assert ran == [True] and "p" not in node.api.pods and "FailedPreStopHook" not in node.reasons("p")


def test_an_outage_of_the_runtime_does_not_use_up_a_grace_period(node, monkeypatch):
    ran, main = [], container(script="stubborn", lifecycle={"preStop": {"exec": {"command": ["drain"]}}})
    started(node, pod("p", main, terminationGracePeriodSeconds=20))
    monkeypatch.setattr(node.runtime, "ExecSync", lambda cmd, **_: ran.append(cmd))
    node.runtime.down = True
    node.api.remove("p", 20)
    node.advance(60)
    node.runtime.down = False
    node.advance(15)
    assert ran == [["drain"]] and node.running("p")
    node.advance(20)
    assert "p" not in node.api.pods


def test_a_grace_period_that_is_shortened_in_an_outage_stays_short(node):
    started(node, pod("p", container(script="stubborn")))
    (run,) = node.running("p")
    node.runtime.down = True
    node.api.remove("p", 300)
    node.advance(60)
    node.api.remove("p", 3)
    node.advance(30)
    node.runtime.down = False
    while not run.signalled:
        node.advance(0.1)
    node.advance(2)
    assert run.running
    node.advance(2.2)
    assert not run.running


def test_a_post_start_hook_that_finds_the_runtime_down_costs_no_restart(node, monkeypatch):
    outages = [RpcError("UNAVAILABLE", "connection refused"), RpcError("UNKNOWN", "server is not initialized yet")]
    ran = []

    def execute(container_id, **_):
        if outages:
            raise outages.pop(0)
        ran.append(container_id)

    monkeypatch.setattr(node.runtime, "ExecSync", execute)
    node.add(pod("p", container(lifecycle={"postStart": {"exec": {"command": ["warm"]}}})))
    node.advance(25)
    assert ran == [each.id for each in node.running("p")] and node.entry("p", "main")["ready"]
    assert node.entry("p", "main")["restartCount"] == 0 and "FailedPostStartHook" not in node.reasons("p")


def test_a_debug_containers_status_has_its_mounts_and_no_result_of_probes(node):
    mounts = [{"name": "data", "mountPath": "/data"}]
    started(node, pod("p", container(volumeMounts=mounts), volumes=[{"name": "data", "emptyDir": {}}]))
    node.api.edit("p", lambda spec: spec.update(ephemeralContainers=[container("debug", volumeMounts=mounts)]))
    node.advance(2)
    assert node.entry("p", "debug")["volumeMounts"] == mounts and "started" not in node.entry("p", "debug")
    assert "startup probe" not in str(node.explain("p"))


def test_an_init_container_after_one_that_was_stopped_is_not_said_to_have_failed(node):
    node.add(pod("p", initContainers=[container("first"), container("second")]))
    node.advance(3)
    node.evict("p")
    node.advance(5)
    assert (node.status("p")["phase"], list(node.entry("p", "second")["state"])) == ("Failed", ["waiting"])


# Pods that vanish.


def delete_unseen(node, name):
    """By force, with the event lost, so that the agent learns of it from its next list."""
    del node.api.pods[name]
    node.loop.call_soon(lambda: node.manager.tasks.spawn(node.manager.replace(API, []), "list"))


@pytest.mark.parametrize(("seen_period", "seconds"), [(None, 60), (40, 40)])
def test_a_pod_whose_deletion_by_force_was_not_seen_keeps_its_grace_period(node, seen_period, seconds):
    started(node, pod("p", container(script="stubborn"), terminationGracePeriodSeconds=60))
    (run,) = node.running("p")
    if seen_period:
        node.api.remove("p", seen_period)
        node.advance(0.5)
    delete_unseen(node, "p")
    node.advance(seconds - 2)
    assert run.signalled and run.running
    node.advance(4)
    assert not run.running


@pytest.mark.parametrize("agent_is_down", [False, True])
def test_a_pod_gets_two_seconds_if_it_is_seen_to_be_deleted_by_force_or_is_found_as_an_orphan(node, agent_is_down):
    started(node, pod("p", container(script="stubborn"), terminationGracePeriodSeconds=60))
    (run,) = node.running("p")
    if agent_is_down:
        node.restart()
    node.api.remove("p", 0)
    node.advance(5)
    assert not run.running


def test_a_pod_that_has_vanished_gives_up_its_room_before_a_new_one_would_be_rejected(node):
    started(node, pod("old", asking("3", script="stubborn"), terminationGracePeriodSeconds=600))
    (run,) = node.running("old")
    delete_unseen(node, "old")
    node.advance(1)
    started(node, pod("small", asking("1")))
    node.advance(60)
    assert run.running
    node.add(pod("p", asking("3")))
    node.advance(25)
    assert outcome(node) == ("Running", None) and not run.running


# The pod's cgroup.


def pod_cgroups(node):
    return {name: limits for name, limits in node.machine.cgroups.items() if name[-1].startswith("pod")}


def test_a_pod_without_its_cgroup_runs_on_and_has_it_with_its_limits_before_a_container_starts(node):
    started(node, pod("p", container(resources={"limits": {"memory": "64Mi"}})))
    (run,), before = node.running("p"), pod_cgroups(node)
    node.restart()
    node.machine.cgroups.clear()
    node.advance(90)
    assert node.running("p") == [run]
    node.runtime.exit(run, 1)
    until(node, lambda: node.running("p"))
    assert pod_cgroups(node) == before and [each.memory for each in before.values()] == [64 << 20]


def test_a_container_that_restarts_leaves_the_limits_that_an_earlier_kubelet_gave_its_pod(node):
    started(node, pod("p"))
    node.restart()
    node.machine.cgroups.update(earlier := dict.fromkeys(pod_cgroups(node), "as they were"))
    node.advance(5)
    node.runtime.exit(*node.running("p"), 1)
    node.advance(5)
    assert node.running("p") and pod_cgroups(node) == earlier != {}


# Events about the runtime.


@pytest.mark.parametrize("stuck", [False, True])
def test_an_evicted_pod_is_told_if_it_outlasts_its_grace_period(node, stuck):
    started(node, pod("p", container(script="stubborn")))
    node.runtime.failures["StopPodSandbox"] = 6 * stuck
    node.evict("p")
    node.advance(9)
    assert "ExceededGracePeriod" not in node.reasons("p")
    node.advance(90)
    assert (outcome(node), node.reasons("p").count("ExceededGracePeriod")) == (("Failed", "Evicted"), stuck)


def test_a_pod_whose_status_cannot_be_read_is_told_once(node):
    started(node, pod("p"))
    node.runtime.failures["ContainerStatus"] = 3
    node.runtime.exit(*node.running("p"), 1)
    node.advance(20)
    assert node.reasons("p").count("FailedSync") == 1 and node.entry("p")["restartCount"] == 1


def test_only_a_raw_device_has_events_of_its_own_for_failure_and_success(node):
    node.machine.raw_volumes, node.machine.broken_volumes = {"raw"}, {"raw", "files"}
    uses = {
        "volumeDevices": [{"name": "raw", "devicePath": "/dev/x"}],
        "volumeMounts": [{"name": "files", "mountPath": "/x"}],
    }
    claims = [{"name": name, "persistentVolumeClaim": {"claimName": name}} for name in ("raw", "files")]
    started(node, pod("p", container(**uses), volumes=claims))
    assert {(reason, message.split('"')[1]) for _, reason, message in node.events} == {
        ("FailedMapVolume", "raw"),
        ("FailedMount", "files"),
    }
    for broken in ({"files"}, set()):
        node.machine.broken_volumes = broken
        node.advance(40)
    assert node.running("p") and node.reasons("p").count("SuccessfulMountVolume") == 1


@pytest.mark.parametrize(
    ("node_ip", "expected"),
    [
        ("", ["10.0.0.1", "fd00::1"]),
        ("192.0.2.1,2001:db8::1", ["10.0.0.1", "fd00::1"]),
        ("2001:db8::1,192.0.2.1", ["fd00::1", "10.0.0.1"]),
        ("::", ["fd00::1", "10.0.0.1"]),
    ],
)
def test_a_pod_has_each_family_once_in_the_order_of_node_ip_and_not_of_the_nodes_addresses(
    make_node, node_ip, expected
):
    node = make_node(node_ip=node_ip)
    node.machine.ips = ("2001:db8::1", "192.0.2.1")
    network = {"ip": "fd00::1", "additional_ips": [{"ip": ip} for ip in ("10.0.0.1", "10.0.0.2", "fd00::2")]}
    real = node.runtime.PodSandboxStatus
    node.runtime.PodSandboxStatus = lambda **asked: {"status": real(**asked)["status"] | {"network": network}}
    started(node, pod("p", container(env=[{"name": "IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}])))
    assert [each["ip"] for each in node.status("p")["podIPs"]] == expected
    assert node.running("p")[0].config["envs"] == [{"key": "IP", "value": expected[0].encode()}]


def test_a_container_that_asks_for_the_hosts_address_waits_until_there_is_one(node):
    node.machine.ips = ()
    started(node, pod("p", container(env=[{"name": "IP", "valueFrom": {"fieldRef": {"fieldPath": "status.hostIP"}}}])))
    assert node.entry("p")["state"]["waiting"]["reason"] == "CreateContainerConfigError"
    node.machine.ips = ("192.0.2.1",)
    node.advance(30)
    assert node.running("p")[0].config["envs"] == [{"key": "IP", "value": b"192.0.2.1"}]


@pytest.mark.parametrize("cause", ["image", "probe", "size", "rule"])
def test_a_container_is_not_stopped_for_a_successor_that_lacks_a_volume(node, cause):
    policy = [{"resourceName": "cpu", "restartPolicy": "RestartContainer"}]
    main = asking("1", livenessProbe=PROBE, resizePolicy=policy, volumeMounts=[{"name": "v", "mountPath": "/v"}])
    rule = {"action": "RestartAllContainers", "exitCodes": {"operator": "In", "values": [42]}}
    other = container("other", restartPolicy="Never", restartPolicyRules=[rule])
    started(node, pod("p", main, other, volumes=[{"name": "v", "configMap": {"name": "gone"}}]))
    (first,) = node.running("p", "main")
    node.machine.broken_volumes = {"v"}
    node.restart()
    node.advance(5)
    if cause == "image":
        node.api.edit("p", lambda spec: spec["containers"][0].update(image="app:2"))
    elif cause == "size":
        node.resize("p", cpu="2")
    elif cause == "rule":
        node.runtime.exit(node.running("p", "other")[0], 42)
    else:
        first.sick = True
    node.advance(60)
    assert first.running
    node.machine.broken_volumes = set()
    node.advance(60)
    assert (first.running, len(node.running("p", "main")), node.entry("p")["restartCount"]) == (False, 1, 1)


def test_volumes_are_shown_a_deferred_resize_once_it_is_granted(node):
    shown, set_up = [], node.machine.set_up

    async def noting(item, mounted, *, resumed):
        shown.append(item["spec"]["containers"][0]["resources"]["requests"]["cpu"])
        return await set_up(item, mounted, resumed=resumed)

    node.machine.set_up = noting
    main = asking("1", volumeMounts=[{"name": "v", "mountPath": "/v"}])
    started(node, pod("p", main, volumes=[{"name": "v", "downwardAPI": {}}]), pod("big", asking("3")))
    node.resize("p", cpu="2")
    node.advance(5)
    assert shown[-1] == "1"
    node.api.remove("big", 5)
    node.advance(15)
    assert shown[-1] == "2"


def test_failed_starts_give_one_and_the_same_event_though_the_runtime_names_each_run(node):
    def refuse(container_id):
        run = node.runtime.containers[container_id]
        run.state, run.exit_code, run.reason = "CONTAINER_EXITED", 128, "StartError"
        raise RpcError("UNKNOWN", f'failed to start task "{container_id}"')

    node.runtime.StartContainer = refuse
    node.add(pod("p"))
    node.advance(60)
    told = [message for _, reason, message in node.events if reason == "Failed"]
    assert len(told) > 1
    assert set(told) == {'Error: failed to start task "main"'}


def test_the_node_and_the_pod_are_both_told_that_there_is_no_cluster_dns(make_node):
    node = make_node(cluster_dns=())
    uid = node.add(pod("p"))
    node.advance(6)
    told = {name: message for name, reason, message in node.events if reason == "MissingClusterDNS"}
    assert told["p"] == f'pod: "p_default({uid})". {told["node"]}'


@pytest.mark.parametrize(
    ("searches", "fault"),
    [
        ([f"d{n}" for n in range(29)], None),
        ([f"d{n}" for n in range(30)], "has more than 29 search domains"),
        (["d" * 254], "has a search domain of more than 253 characters"),
        ([f"{n}" + "d" * 250 for n in range(9)], "has a search line of more than 2048 characters"),
        (None, "cannot be read: No such file or directory"),
    ],
)
def test_the_node_is_told_of_a_resolv_conf_that_pods_cannot_have_whole(make_node, tmp_path, searches, fault):
    path = tmp_path / "resolv.conf"
    if searches:
        path.write_text(f"search {' '.join(searches)}\n")
    node = make_node(resolv_conf=str(path), cluster_domain="cluster.local")
    node.advance(2)
    assert node.events == (
        [("node", "CheckLimitsForResolvConf", f"Resolv.conf file '{path}' {fault}")] if fault else []
    )


def test_a_pod_that_a_controller_has_failed_is_not_ready_while_it_stops(node):
    node.referee.excused.add(node.add(pod("p", container(script="stubborn"), terminationGracePeriodSeconds=30)))
    node.advance(5)
    node.api.set_status("p", phase="Failed")
    node.advance(5)
    shown = [node.conditions("p")[kind] for kind in ("Ready", "ContainersReady")]
    assert node.running("p")
    assert {(each["status"], each["reason"]) for each in shown} == {("False", "PodFailed")}


def test_a_device_plugins_mount_is_mapped_into_the_pods_user_namespace(node):
    async def amend(item, member, config):
        config["mounts"].append({"container_path": "/driver", "host_path": "/opt/driver"})

    mapping = [{"host_id": 65536, "container_id": 0, "length": 65536}]
    node.machine.user_namespace = lambda *_: {"mode": "POD", "uids": mapping, "gids": mapping}
    node.machine.amend = amend
    started(node, pod("p", hostUsers=False))
    mounts = {each["container_path"]: each for each in node.running("p")[0].config["mounts"]}
    assert [(mounts[path]["uidMappings"], mounts[path]["gidMappings"]) for path in ("/driver", "/etc/hosts")] == [
        (mapping, mapping)
    ] * 2


@pytest.mark.parametrize(
    ("policy", "others", "restarts"), [("Never", [], 0), ("Never", [container("other")], 1), ("OnFailure", [], 1)]
)
def test_a_sidecar_is_not_restarted_while_a_probe_ends_the_last_main_container(node, policy, others, restarts):
    main, side = container(script="stubborn", livenessProbe=PROBE), container("side", restartPolicy="Always")
    started(
        node, pod("p", main, *others, initContainers=[side], restartPolicy=policy, terminationGracePeriodSeconds=30)
    )
    (run,) = node.running("p", "main")
    run.sick = True
    until(node, lambda: run.signalled)
    node.runtime.exit(*node.running("p", "side"), 1)
    node.advance(20)
    assert len(node.running("p", "side")) == restarts
    node.advance(20)
    assert node.entry("p", "side")["restartCount"] == restarts
    assert outcome(node) == ("Running" if restarts else "Failed", None)
