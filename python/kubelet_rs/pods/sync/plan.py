"""What to do next for a pod that should be running. Pure: a plan is a value, and each kill in it has its reason."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from kubelet_rs.generated.core import Container, Pod
from kubelet_rs.model.pods import is_sidecar, started_containers
from kubelet_rs.model.runtime import PodRuntime, RuntimeContainer, Sandbox, State
from kubelet_rs.pods.sync import restarts
from kubelet_rs.pods.sync.observed import SANDBOX, Cause, Observed, may_run, sandbox_fault
from kubelet_rs.runtime.labels import container_hash


@dataclass(frozen=True, slots=True)
class CreateSandbox:
    attempt: int


@dataclass(frozen=True, slots=True)
class ReleaseSandboxes:
    """Stop the pod's containers and sandboxes, to make way for a new sandbox."""

    why: str
    replace: tuple[RuntimeContainer, ...] = ()


@dataclass(frozen=True, slots=True)
class RestartAll:
    """Kill these runs, and begin again at the init containers. The sandbox stays."""

    runs: tuple[RuntimeContainer, ...]


@dataclass(frozen=True, slots=True)
class Start:
    container: Container
    after: RuntimeContainer | None = None
    """The container's previous run."""
    resume: bool = False
    """`after` was created and never started, so it is the one to start."""


@dataclass(frozen=True, slots=True)
class Stop:
    run: RuntimeContainer
    why: str
    replace: Cause | None = None
    grace: int | None = None
    """In place of the pod's own period."""


Step = CreateSandbox | ReleaseSandboxes | RestartAll | Start | Stop


class Plan(NamedTuple):
    steps: tuple[Step, ...] = ()
    backing_off: tuple[str, ...] = ()
    wait: float = math.inf
    """Seconds until the first container that is held back may start."""


def key_of(step: Step) -> str:
    """Only one action with a key is in flight at a time."""
    if isinstance(step, Start):
        return step.container["name"]
    return step.run.name if isinstance(step, Stop) else SANDBOX


def _stop_if_unfit(
    pod: Pod, container: Container, run: RuntimeContainer, observed: Observed, *, runs_once: bool = False
) -> Iterator[Step]:
    """`runs_once` is for a plain init container, whose work a new image does not interrupt."""
    name, again = container["name"], restarts.restart_policy(pod, container) != "Never"
    if run.state is State.UNKNOWN:  # containerd neither watches it any more, nor runs a probe in it
        why = f"Container is in unknown state, try killing container {name} before restart"
        yield Stop(run, why, "change" if again else None)
    elif run.spec_hash and run.spec_hash != container_hash(container) and not runs_once:
        yield Stop(run, f"Container {name} definition changed, will be restarted", "change")
    elif failed := observed.probe(run).failed:
        probe = container["startupProbe"] if failed == "startup" else container["livenessProbe"]
        why = f"Container {name} failed {failed} probe{', will be restarted' if again else ''}"
        yield Stop(run, why, "probe" if again else None, probe.get("terminationGracePeriodSeconds"))
    elif cause := observed.replacing.get(run.id):  # an earlier attempt to stop it was cut short
        yield Stop(run, f"Container {name} will be restarted", cause)


def _start(container: Container, observed: Observed) -> Start:
    run = observed.current(container["name"])
    resume = run is not None and run.state is State.CREATED and run.spec_hash == container_hash(container)
    return Start(container, observed.last(container["name"]), resume)


def _init_steps(pod: Pod, observed: Observed) -> Iterator[Step]:
    passed = restarts.inits_passed(pod, observed)
    for index, container in enumerate(pod["spec"].get("initContainers", ())):
        run, sidecar = observed.last(container["name"]), is_sidecar(container)
        if index < passed and not sidecar:
            continue
        if run and may_run(run):
            yield from _stop_if_unfit(pod, container, run, observed, runs_once=not sidecar)
        elif restarts.is_winding_down(pod, observed):
            continue
        elif not (run and observed.current(run.name)) or restarts.runs_again(pod, container, run, observed, init=True):
            yield _start(container, observed)
        if index >= passed and not restarts.init_done(container, observed):
            return


def _main_steps(pod: Pod, observed: Observed) -> Iterator[Step]:
    """First runs in a sandbox go in order, as a postStart hook may be there to hold back the containers after it."""
    first_run_due = False
    for container in pod["spec"]["containers"]:
        name, run = container["name"], observed.last(container["name"])
        if run and may_run(run):
            yield from _stop_if_unfit(pod, container, run, observed)
        elif run and not restarts.runs_again(pod, container, run, observed, init=False):
            continue
        elif run and observed.current(name) and run.state is not State.CREATED:
            yield _start(container, observed)
        elif not first_run_due:
            yield _start(container, observed)
            backing_off = run is not None and restarts.back_off_left(pod, container, run, observed) > 0
            first_run_due = not (backing_off or name in observed.failures)


def _replace_sandbox(pod: Pod, observed: Observed, fault: str) -> Step:
    runtime = observed.runtime
    if any(map(may_run, runtime.containers)) or not all(each.released for each in runtime.sandboxes):
        # A container that we cut short has not finished, whatever it exits with. One whose own policy is Never runs
        # again only where the Go kubelet would run it: in a new sandbox, and not after init containers.
        spec = pod["spec"]
        first = (spec.get("initContainers") or spec["containers"]) if spec.get("restartPolicy") != "Never" else []
        restarting = (each for each in started_containers(pod) if restarts.restart_policy(pod, each) != "Never")
        again = {each["name"] for each in (*first, *restarting)}
        return ReleaseSandboxes(fault, tuple(run for run in runtime.running() if run.name in again))
    return CreateSandbox(max((each.attempt + 1 for each in runtime.sandboxes), default=0))


def is_restarting_all(pod: Pod, observed: Observed) -> bool:
    unstopped = (runs[0] for runs in observed.runs.values() if may_run(runs[0]) and observed.is_reset(runs[0]))
    return any(unstopped) or restarts.restart_all_trigger(pod, observed) is not None


def _steps(pod: Pod, observed: Observed) -> Iterator[Step]:
    containers_busy = any(not key.startswith("/") for key in observed.busy)
    if is_restarting_all(pod, observed):
        if not containers_busy:
            yield RestartAll(tuple(run for each in started_containers(pod) if (run := observed.last(each["name"]))))
        return
    if fault := sandbox_fault(pod, observed.runtime):
        if not containers_busy:
            yield _replace_sandbox(pod, observed, fault)
        return
    for runs in observed.runs.values():
        yield from (Stop(run, f"Container {run.name} has a newer run") for run in runs[1:] if run.running)
    yield from _init_steps(pod, observed)
    if not restarts.init_due(pod, observed):
        yield from _main_steps(pod, observed)
    for container in pod["spec"].get("ephemeralContainers", ()):
        if (run := observed.last(container["name"])) is None or run.state is State.CREATED:
            yield _start(container, observed)


def plan_pod(pod: Pod, observed: Observed) -> Plan:
    if SANDBOX in observed.busy:
        return Plan()
    steps: dict[str, Step] = {}
    backing_off: dict[str, float] = {}
    pause = math.inf
    for step in _steps(pod, observed):
        key = key_of(step)
        if key in observed.busy or (key in observed.failures and observed.failures[key].held):
            continue
        after = step.after if isinstance(step, Start) else None
        if isinstance(step, Start) and after and (left := restarts.back_off_left(pod, step.container, after, observed)):
            backing_off[key] = left
        elif after and (left := restarts.restart_all_pause(after, observed)):
            pause = min(pause, left)
        else:
            steps.setdefault(key, step)
    return Plan(tuple(steps.values()), tuple(backing_off), min([pause, *backing_off.values()]))


def surplus(runtime: PodRuntime, now: float, keep: int, min_age: float) -> tuple[list[RuntimeContainer], list[Sandbox]]:
    """Dead containers beyond each one's newest run and `keep` more, and old sandboxes that then hold none."""
    seen: dict[str, int] = {}
    dead, used = [], set()
    for run in runtime.containers:
        seen[run.name] = newer = seen.get(run.name, -1) + 1
        if 0 <= keep < newer and not may_run(run) and max(now - run.created_at, 0) >= min_age:
            dead.append(run)
        else:
            used.add(run.sandbox_id)
    return dead, [each for each in runtime.sandboxes[1:] if not each.ready and each.id not in used]
