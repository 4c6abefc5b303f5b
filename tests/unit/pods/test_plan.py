from dataclasses import replace

import pytest

from harness.pod_values import AROUND, NOW, SANDBOX, container, exited, observed, pod, running, sidecar
from kubelet_rs.model.runtime import ProbeResult, State
from kubelet_rs.pods.status.generate import pod_status
from kubelet_rs.pods.sync.observed import CrashBackOff, Failure
from kubelet_rs.pods.sync.plan import CreateSandbox, Plan, ReleaseSandboxes, RestartAll, Start, Stop, plan_pod, surplus
from kubelet_rs.pods.sync.restarts import back_off_key, next_back_off, outcome

MAIN, OTHER, INIT, SIDE = container(), container("other"), container("init"), sidecar()
DEAD = replace(SANDBOX, ready=False)
RELEASED = replace(DEAD, released=True)
NEXT = replace(SANDBOX, id="s1", attempt=1, created_at=NOW)
GONE = "pod sandbox is not ready"
PROBED = container(livenessProbe={"terminationGracePeriodSeconds": 1})
SICK = {"main-0": ProbeResult(True, True, "liveness")}
CREATED = running(state=State.CREATED)
LOST = running(state=State.UNKNOWN)
CALLED_OFF = exited(code=128, reason="StartError", message="failed to create containerd task: context canceled")
SPOILED = replace(CALLED_OFF, message="failed to create shim task: failed to start io pipe copy: no such file")
HALF_MADE = replace(exited(code=255, reason="Unknown"), started_at=0)
OOM = exited("init", reason="OOMKilled")


def ruled(name="main", action="Restart", operator="In", **fields):
    rule = {"action": action, "exitCodes": {"operator": operator, "values": [42]}}
    return container(name, **{"restartPolicy": "Never", "restartPolicyRules": [rule]} | fields)


ALL = ruled(action="RestartAllContainers")
WHOLE = pod(ALL, OTHER, initContainers=[INIT], restartPolicy="Never")
RESET = dict.fromkeys(("init-0", "main-0", "other-0"), "restart-all")

CASES = {
    "a runtime need not report on the network": (
        pod(),
        observed(running(), sandboxes=[replace(SANDBOX, ips=(), has_network=False)]),
        [],
    ),
    "a stop that was cut short is taken up again": (
        pod(),
        observed(running(), replacing={"main-0": "probe"}),
        [Stop(running(), "Container main will be restarted", "probe")],
    ),
    "an init container that lost a process to the OOM killer is retried": (
        pod(initContainers=[INIT], restartPolicy="OnFailure"),
        observed(OOM),
        [Start(INIT, OOM)],
    ),
    "a new image leaves an init container at its work": (
        pod(initContainers=[container("init", image="busybox:2")]),
        observed(running("init")),
        [],
    ),
    "a rule restarts on its exit code": (pod(ruled()), observed(exited(code=42)), [Start(ruled(), exited(code=42))]),
    "and leaves the others to the container's own policy": (pod(ruled()), observed(exited(code=1)), []),
    "NotIn is the reverse": (pod(ruled(operator="NotIn")), observed(exited(code=42)), []),
    "an init container has its own policy too": (
        pod(initContainers=[ruled("init")], restartPolicy="Never"),
        observed(exited("init", 42)),
        [Start(ruled("init"), exited("init", 42))],
    ),
    "a rule can restart all containers": (
        WHOLE,
        observed(exited("init"), exited(code=42), running("other")),
        [RestartAll((exited("init"), exited(code=42), running("other")))],
    ),
    "nothing starts until they have stopped": (
        WHOLE,
        observed(exited("init"), exited(code=42), running("other"), replacing=RESET),
        [RestartAll((exited("init"), exited(code=42), running("other")))],
    ),
    "and then the init containers go first": (
        WHOLE,
        observed(exited("init"), exited(code=42), exited("other"), replacing=RESET),
        [Start(INIT, exited("init"))],
    ),
    "and the others in order": (
        WHOLE,
        observed(exited("init", 0, 1), exited(code=42), exited("other"), replacing=RESET),
        [Start(ALL, exited(code=42))],
    ),
    "a healthy pod needs nothing": (pod(), observed(running()), []),
    "a new pod gets a sandbox": (pod(), observed(sandboxes=()), [CreateSandbox(0)]),
    "then its container": (pod(), observed(), [Start(MAIN)]),
    "containers first start one at a time": (pod(MAIN, OTHER), observed(), [Start(MAIN)]),
    "the second waits for the first's hook": (pod(MAIN, OTHER), observed(busy=frozenset({"main"})), []),
    "but not for one that has failed": (
        pod(MAIN, OTHER),
        observed(failures={"main": Failure("ErrImagePull", "")}),
        [Start(OTHER)],
    ),
    "a restart waits for no other": (
        pod(MAIN, OTHER),
        observed(exited("other"), busy=frozenset({"main"})),
        [Start(OTHER, exited("other"))],
    ),
    "a created container is started, not made again": (pod(), observed(CREATED), [Start(MAIN, CREATED, resume=True)]),
    "a start that was called off is not a run": (
        pod(restartPolicy="Never"),
        observed(CALLED_OFF),
        [Start(MAIN, CALLED_OFF)],
    ),
    "nor is one that the runtime's own restart spoiled": (
        pod(restartPolicy="Never"),
        observed(SPOILED),
        [Start(MAIN, SPOILED)],
    ),
    "or one that it never finished creating": (
        pod(restartPolicy="Never"),
        observed(HALF_MADE),
        [Start(MAIN, HALF_MADE)],
    ),
    "but one whose exit code it lost is": (
        pod(MAIN, OTHER, restartPolicy="Never"),
        observed(exited(code=255, reason="Unknown"), running("other")),
        [],
    ),
    "Always restarts after success": (pod(), observed(exited()), [Start(MAIN, exited())]),
    "OnFailure does not": (pod(MAIN, OTHER, restartPolicy="OnFailure"), observed(exited(), running("other")), []),
    "unless we stopped it for a restart": (
        pod(restartPolicy="OnFailure"),
        observed(exited(), replacing={"main-0": "probe"}),
        [Start(MAIN, exited())],
    ),
    "Never does not restart a failure": (
        pod(MAIN, OTHER, restartPolicy="Never"),
        observed(exited(code=1), running("other")),
        [],
    ),
    "a new image replaces the container": (
        pod(container(image="busybox:2")),
        observed(running()),
        [Stop(running(), "Container main definition changed, will be restarted", "change")],
    ),
    "a failed liveness probe kills with its own grace": (
        pod(PROBED),
        observed(running(), probes=SICK),
        [Stop(running(), "Container main failed liveness probe, will be restarted", "probe", 1)],
    ),
    "also under Never": (
        pod(PROBED, restartPolicy="Never"),
        observed(running(), probes=SICK),
        [Stop(running(), "Container main failed liveness probe", None, 1)],
    ),
    "one in an unknown state runs again even if it answers the signal with success": (
        pod(restartPolicy="OnFailure"),
        observed(LOST),
        [Stop(LOST, "Container is in unknown state, try killing container main before restart", "change")],
    ),
    "an unready container is left alone": (pod(), observed(running(), probes={"main-0": ProbeResult(True)}), []),
    "a duplicate is stopped": (
        pod(),
        observed(running(), running(count=1)),
        [Stop(running(), "Container main has a newer run")],
    ),
    "a dead sandbox is released first": (
        pod(),
        observed(running(), sandboxes=[DEAD]),
        [ReleaseSandboxes(GONE, (running(),))],
    ),
    "a container under its own Never that is cut short runs again, as under the Go kubelet": (
        pod(container(restartPolicy="Never")),
        observed(running(), sandboxes=[DEAD]),
        [ReleaseSandboxes(GONE, (running(),))],
    ),
    "but not after init containers": (
        pod(container(restartPolicy="Never"), initContainers=[INIT]),
        observed(exited("init"), running(), sandboxes=[DEAD]),
        [ReleaseSandboxes(GONE)],
    ),
    "even an empty one, for its address": (pod(), observed(exited(), sandboxes=[DEAD]), [ReleaseSandboxes(GONE)]),
    "and then replaced": (pod(), observed(exited(), sandboxes=[RELEASED]), [CreateSandbox(1)]),
    "a sandbox without an address is replaced": (
        pod(),
        observed(sandboxes=[replace(SANDBOX, ips=())]),
        [ReleaseSandboxes("pod sandbox has no IP address")],
    ),
    "a host-network sandbox needs none": (
        pod(hostNetwork=True),
        observed(running(), sandboxes=[replace(SANDBOX, ips=(), host_network=True)]),
        [],
    ),
    "init containers come first": (pod(initContainers=[INIT]), observed(), [Start(INIT)]),
    "and are waited for": (pod(initContainers=[INIT]), observed(running("init")), []),
    "then the main ones": (pod(initContainers=[INIT]), observed(exited("init")), [Start(MAIN)]),
    "a failed one is retried": (
        pod(initContainers=[INIT]),
        observed(exited("init", 1)),
        [Start(INIT, exited("init", 1))],
    ),
    "one that was collected does not run again": (pod(initContainers=[INIT]), observed(running()), []),
    "a new sandbox runs them again": (
        pod(initContainers=[INIT]),
        observed(exited("init"), exited(), sandboxes=[NEXT, RELEASED]),
        [Start(INIT, exited("init"))],
    ),
    "a sidecar holds back the rest until it has started": (
        pod(initContainers=[SIDE]),
        observed(running("side"), probes={"side-0": ProbeResult()}),
        [],
    ),
    "but need not be ready": (
        pod(initContainers=[SIDE]),
        observed(running("side"), probes={"side-0": ProbeResult(True)}),
        [Start(MAIN)],
    ),
    "a sidecar restarts under Never": (
        pod(initContainers=[SIDE], restartPolicy="Never"),
        observed(exited("side"), running()),
        [Start(SIDE, exited("side"))],
    ),
    "an ephemeral container starts": (pod(ephemeralContainers=[OTHER]), observed(running()), [Start(OTHER)]),
    "and only once": (pod(ephemeralContainers=[OTHER]), observed(running(), exited("other", 1)), []),
}


@pytest.mark.parametrize(("item", "known", "steps"), CASES.values(), ids=CASES)
def test_the_plan(item, known, steps):
    assert plan_pod(item, known) == Plan(tuple(steps))


SET = CrashBackOff(10, NOW - 5, back_off_key(MAIN))


@pytest.mark.parametrize(
    ("known", "run", "cause", "wait"),
    [
        (SET, exited(), None, 9),
        (SET._replace(set_at=NOW - 700), exited(), None, None),
        (SET._replace(key=back_off_key(container(image="other"))), exited(), None, None),
        (SET._replace(key=back_off_key(container(resources={"limits": {"cpu": "1"}}))), exited(), None, None),
        (SET, exited(finished_at=NOW + 500), None, None),
        (SET, exited(), "change", None),
        (SET, exited(), "probe", None),
        (SET, exited(started_at=NOW - 4), "probe", 6),
    ],
    ids=["waits", "ran long", "new image", "new size", "clock set back", "our restart", "probe, late", "probe, early"],
)
def test_back_off(known, run, cause, wait):
    expected = Plan((), ("main",), wait) if wait else Plan((Start(MAIN, run),))
    replacing = {run.id: cause} if cause else {}
    assert plan_pod(pod(), observed(run, back_offs={"main": known}, replacing=replacing)) == expected


@pytest.mark.parametrize(
    ("run", "cause", "before", "after"),
    [
        (exited(code=1), None, None, 10),
        (exited(code=1), None, 10, 20),
        (exited(code=1), None, 160, 300),
        (exited(), "change", 10, None),
        (exited(), "probe", None, None),
        (exited(count=1), "probe", None, 10),
        (exited("init"), None, None, None),
        (CALLED_OFF, None, None, None),
    ],
)
def test_only_failures_lengthen_the_back_off(run, cause, before, after):
    back_offs = {"main": SET._replace(seconds=before)} if before else {}
    known = observed(run, back_offs=back_offs, replacing={run.id: cause} if cause else {})
    longer = next_back_off(pod(initContainers=[INIT]), container(run.name), run, known, 10, 300)
    assert (longer and longer.seconds) == after


@pytest.mark.parametrize("policy", ["Always", "OnFailure"])
def test_times_that_lie_ahead_do_not_pass_an_init_container_of_a_lost_sandbox_for_done(policy):
    item, ahead = pod(initContainers=[INIT], restartPolicy=policy), {"started_at": NOW + 3600}
    previous = pod_status(item, observed(exited("init", **ahead), running(**ahead)), {}, AROUND)
    (step,) = plan_pod(item, observed(sandboxes=[NEXT], previous=previous)).steps
    assert step.container == INIT


@pytest.mark.parametrize(("policy", "seen"), [("Always", True), ("Never", False)])
def test_an_init_container_that_was_collected_before_the_next_began_does_not_run_again(policy, seen):
    item, before = pod(initContainers=[INIT], restartPolicy=policy), observed(exited("init"))
    known = observed(previous=pod_status(item, before, {}, AROUND), earlier=before.runs if seen else None, of=item)
    assert plan_pod(item, known).steps == (Start(MAIN),)


@pytest.mark.parametrize(
    ("item", "known", "expected"),
    [
        (pod(), observed(exited()), None),
        (pod(restartPolicy="OnFailure"), observed(exited(code=1)), None),
        (pod(restartPolicy="OnFailure"), observed(exited()), "Succeeded"),
        (pod(restartPolicy="Never", initContainers=[SIDE]), observed(exited(), running("side")), "Succeeded"),
        (pod(MAIN, OTHER, restartPolicy="Never"), observed(exited(code=1), running("other")), None),
        (pod(MAIN, OTHER, restartPolicy="Never"), observed(exited(code=1), exited("other")), "Failed"),
        (pod(restartPolicy="Never", initContainers=[INIT]), observed(exited("init", 1)), "Failed"),
        (pod(restartPolicy="Never"), observed(running(), sandboxes=[DEAD]), "Failed"),
        (pod(restartPolicy="Never"), observed(CREATED, sandboxes=[DEAD]), None),
        (pod(), observed(exited(), stopping=True), "Succeeded"),
        (pod(), observed(stopping=True), "Failed"),
        (pod(restartPolicy="OnFailure"), observed(exited(), replacing={"main-0": "probe"}, stopping=True), "Failed"),
        (pod(restartPolicy="Never", initContainers=[INIT]), observed(OOM), "Failed"),
        (pod(restartPolicy="Never", initContainers=[INIT]), observed(OOM, running()), None),
        (pod(initContainers=[ruled("init")]), observed(exited("init", 1)), "Failed"),
        (pod(ruled()), observed(exited()), "Succeeded"),
        (WHOLE, observed(exited("init"), exited(code=42), exited("other")), None),
    ],
)
def test_the_outcome(item, known, expected):
    assert outcome(item, known) == expected


def test_a_finished_container_that_the_runtime_forgot_does_not_run_again():
    item = pod(MAIN, OTHER, restartPolicy="OnFailure")
    previous = pod_status(item, observed(exited(), running("other")), {}, AROUND)
    assert plan_pod(item, observed(running("other"), previous=previous)) == Plan()


def test_the_newest_run_and_one_more_are_kept_with_their_sandboxes():
    old = replace(RELEASED, id="old")
    runs = [running(count=2, sandbox_id="s1"), exited(count=1), exited(count=0, sandbox_id="old")]
    runtime = observed(*runs, sandboxes=[NEXT, RELEASED, old]).runtime
    assert surplus(runtime, NOW, 1, 0) == ([runs[2]], [old])
    assert surplus(runtime, NOW, 0, 0) == (runs[1:], [RELEASED, old])
    assert surplus(runtime, NOW, -1, 0) == surplus(runtime, NOW, 1, 3600) == ([], [])


@pytest.mark.parametrize(("policy", "phase"), [("Always", "Succeeded"), ("OnFailure", "Failed"), ("Never", "Failed")])
def test_a_job_that_is_deleted_while_its_container_is_being_replaced_has_not_succeeded(policy, phase):
    known = observed(exited(), replacing={"main-0": "change"}, stopping=True)
    assert outcome(pod(restartPolicy=policy), known) == phase
