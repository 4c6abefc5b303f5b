"""Whether and when a container runs again, and when its pod is over. Pure; the plan and the status both draw on it."""

from kubelet_rs.generated.core import Container, ContainerRestartPolicy, ContainerRestartRuleAction, Pod, PodPhase
from kubelet_rs.model.pods import is_sidecar, started_containers
from kubelet_rs.model.runtime import RuntimeContainer, State
from kubelet_rs.pods.sync.observed import CrashBackOff, Observed

_RESTART_ALL: ContainerRestartRuleAction = "RestartAllContainers"
_CALLED_OFF = ("context canceled", "failed to start io pipe copy")
"""What containerd says if the kubelet died during the start, and if it did so itself during an earlier attempt."""
_CLEAN_RUN = 600.0
"""A container that has run for this long starts its back-off afresh."""
_RESTART_ALL_PERIOD = 1.0
"""A restart of all containers has no back-off. In the Go kubelet, the period of its relist sets the pace."""


def restart_policy(pod: Pod, container: Container) -> ContainerRestartPolicy:
    return container.get("restartPolicy") or pod["spec"].get("restartPolicy", "Always")


def _rule_action(container: Container, exit_code: int) -> ContainerRestartRuleAction | None:
    for rule in container.get("restartPolicyRules", ()):
        if (codes := rule.get("exitCodes")) and (exit_code in codes.get("values", ())) == (codes["operator"] == "In"):
            return rule["action"]
    return None


def restarts_after(pod: Pod, container: Container, exit_code: int) -> bool:
    """What the container's rules and policy say."""
    policy = restart_policy(pod, container)
    return bool(_rule_action(container, exit_code)) or policy == "Always" or (policy == "OnFailure" and exit_code != 0)


def can_restart_all(pod: Pod) -> bool:
    rules = (rule for container in started_containers(pod) for rule in container.get("restartPolicyRules", ()))
    return any(rule["action"] == _RESTART_ALL for rule in rules)


def may_leave_terminated(pod: Pod, container: Container, exit_code: int) -> bool:
    """Whether the API server lets any other state follow `terminated`. If not, it refuses the whole status."""
    return restarts_after(pod, container, exit_code) or can_restart_all(pod)


def never_ran(run: RuntimeContainer) -> bool:
    """Created and not started, or its start was called off before it had a process, for no fault of its own."""
    taskless = run.reason == "StartError" and "failed to create" in run.message
    called_off = taskless and any(cause in run.message for cause in _CALLED_OFF)
    half_made = run.reason == "Unknown" and not run.started_at  # containerd died while creating it
    return run.state is State.CREATED or called_off or half_made


def init_succeeded(run: RuntimeContainer) -> bool:
    """On cgroup v1 the OOM killer may take one process, and leave the first to exit with 0."""
    return run.state is State.EXITED and run.exit_code == 0 and run.reason != "OOMKilled"


def runs_again(pod: Pod, container: Container, run: RuntimeContainer, observed: Observed, *, init: bool) -> bool:
    """Whether a container that is not running gets another run in this sandbox."""
    if observed.stopping:
        return False
    if never_ran(run) or run.name in observed.starting or run.id in observed.replacing or observed.is_reset(run):
        return True
    if init and not is_sidecar(container):
        on_failure = restart_policy(pod, container) != "Never"
        return not init_succeeded(run) and (on_failure or restarts_after(pod, container, run.exit_code))
    return restarts_after(pod, container, run.exit_code)


def _outlived_the_work(pod: Pod, run: RuntimeContainer, observed: Observed) -> bool:
    """Whether a sidecar ended after all main containers had succeeded, as it does when a kubelet stops it for that."""

    def succeeded_before(container: Container) -> bool:
        main = observed.current(container["name"])
        if not (main and main.state is State.EXITED and main.exit_code == 0 and main.finished_at <= run.finished_at):
            return False
        return not runs_again(pod, container, main, observed, init=False)

    return all(map(succeeded_before, pod["spec"]["containers"]))


def is_winding_down(pod: Pod, observed: Observed) -> bool:
    """Whether each main container has ended for good, or is being stopped for good since a probe has failed."""

    def is_done(container: Container) -> bool:
        if (run := observed.current(container["name"])) is None or run.id in observed.replacing:
            return False
        if run.running:
            is_final = restart_policy(pod, container) == "Never" and not container.get("restartPolicyRules")
            return is_final and bool(observed.probe(run).failed)
        return run.state is State.EXITED and not runs_again(pod, container, run, observed, init=False)

    return all(map(is_done, pod["spec"]["containers"]))


def restart_all_trigger(pod: Pod, observed: Observed) -> RuntimeContainer | None:
    """A run whose exit code asks for all containers to be restarted, which has yet to be decided."""
    if observed.stopping:
        return None
    for container in started_containers(pod):
        run = observed.current(container["name"]) if "restartPolicyRules" in container else None
        exited_by_itself = run and run.state is State.EXITED and run.id not in observed.replacing and not never_ran(run)
        if run and exited_by_itself and _rule_action(container, run.exit_code) == _RESTART_ALL:
            if _outlived_the_work(pod, run, observed):
                continue
            return run
    return None


def restart_all_pause(run: RuntimeContainer, observed: Observed) -> float:
    """Seconds until a run that was reset may have its successor, so that no pod spins the runtime."""
    age = observed.now - run.started_at
    return _RESTART_ALL_PERIOD - age if observed.is_reset(run) and 0 <= age < _RESTART_ALL_PERIOD else 0.0


def inits_passed(pod: Pod, observed: Observed) -> int:
    """How many init containers have done their part for certain, since a later container has been created."""
    inits = pod["spec"].get("initContainers", ())
    if any(observed.current(each["name"]) for each in pod["spec"]["containers"]):
        return len(inits)
    return max((index for index, each in enumerate(inits) if observed.current(each["name"])), default=0)


def init_done(container: Container, observed: Observed) -> bool:
    """Whether the containers after this init container may start."""
    if (run := observed.current(container["name"])) is None:
        return False
    if is_sidecar(container):
        return run.running and observed.probe(run).started
    return init_succeeded(run) and run.id not in observed.replacing


def init_due(pod: Pod, observed: Observed) -> Container | None:
    """The init container whose turn it is."""
    left = pod["spec"].get("initContainers", [])[inits_passed(pod, observed) :]
    return next((container for container in left if not init_done(container, observed)), None)


def outcome(pod: Pod, observed: Observed) -> PodPhase | None:
    """Succeeded or Failed once the pod has nothing left to run but its sidecars."""
    if restart_all_trigger(pod, observed):
        return None

    def final_run(container: Container, *, init: bool) -> RuntimeContainer | None:
        run = observed.last(container["name"])
        over = run and run.state is State.EXITED and not runs_again(pod, container, run, observed, init=init)
        return run if over else None

    spec = pod["spec"]
    finals = [run for container in spec["containers"] if (run := final_run(container, init=False))]
    if len(finals) == len(spec["containers"]):
        is_job = spec.get("restartPolicy", "Always") != "Always"
        cut_short = is_job and any(run.id in observed.replacing for run in finals)
        return "Failed" if cut_short or any(run.exit_code for run in finals) else "Succeeded"
    if observed.stopping:
        return "Failed"
    for container in spec.get("initContainers", [])[inits_passed(pod, observed) :]:
        if (run := final_run(container, init=True)) and not init_succeeded(run):
            return "Failed"
    # Under Never, a new sandbox would mean running containers for a second time, which only a reset allows.
    sandbox = observed.runtime.sandbox
    if spec.get("restartPolicy") == "Never" and not (sandbox and sandbox.ready):
        standing = (run for runs in observed.runs.values() if not observed.is_reset(runs[0]) for run in runs)
        return None if all(map(never_ran, standing)) else "Failed"
    return None


# CrashLoopBackOff.


def back_off_key(container: Container) -> object:
    """A new image or size may be the cure, so it starts the back-off afresh."""
    return container["image"], container.get("resources")


def _failed(pod: Pod, container: Container, run: RuntimeContainer, observed: Observed) -> bool:
    """Whether the run's end was the container's own doing, and no part of the pod's plan."""
    if run.state is not State.EXITED or never_ran(run) or observed.is_reset(run):
        return False
    if cause := observed.replacing.get(run.id):
        return cause == "probe"
    inits = (each["name"] for each in pod["spec"].get("initContainers", ()) if not is_sidecar(each))
    return not (init_succeeded(run) and run.name in inits)


def back_off_seconds(pod: Pod, container: Container, run: RuntimeContainer, observed: Observed) -> float:
    """The back-off that applies after `run`. It is 0 for the first restart, and after a long run."""
    known = observed.back_offs.get(run.name)
    if not known or known.key != back_off_key(container) or run.finished_at - known.set_at > _CLEAN_RUN:
        return 0.0
    return known.seconds if _failed(pod, container, run, observed) else 0.0


def back_off_left(pod: Pod, container: Container, run: RuntimeContainer, observed: Observed) -> float:
    """The time that a container ran before a probe stopped it counts as waited."""
    if not (seconds := back_off_seconds(pod, container, run, observed)):
        return 0.0
    waited = observed.now - (run.started_at if run.id in observed.replacing else run.finished_at)
    clock_set_back = waited < -1
    return 0.0 if clock_set_back else max(seconds - waited, 0.0)


def next_back_off(
    pod: Pod, container: Container, after: RuntimeContainer, observed: Observed, first: float, most: float
) -> CrashBackOff | None:
    """The back-off of the run that follows `after`, or None if it stays as it is."""
    first_probe_kill = after.id in observed.replacing and after.restart_count == 0
    if first_probe_kill or not _failed(pod, container, after, observed):
        return None
    seconds = min(2 * back_off_seconds(pod, container, after, observed) or first, most)
    return CrashBackOff(seconds, observed.now, back_off_key(container))
