"""Whether a pod has come to rest. It says nothing of which state is right: that is for the other kubelet to show."""

from stories import ABSENT_IMAGE

from harness.kube import condition
from harness.pod_rules import can_restart_all, entries, restarts
from harness.workloads import conditions, ended

PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff")
HIDDEN_RUN = "an init container's run cannot be shown"


def declared(spec):
    kinds = ("initContainers", "containers", "ephemeralContainers")
    return {each["name"]: each for kind in kinds for each in spec.get(kind, ())}


def run_id(entry):
    return entry.get("containerID", "").partition("://")[2]


def _lacks_image(container, state, by_go):
    """Go does not say why a sidecar waits whose last run ended with 0."""
    silent = by_go and container["name"].startswith("side") and state.get("terminated", {}).get("exitCode") == 0
    return container["image"] == ABSENT_IMAGE and (silent or state.get("waiting", {}).get("reason") in PULL_FAILURES)


def _running(item, container, entry, unready):
    name = container["name"]
    if name.startswith(("init", "debug")):
        return
    if not entry["image"].endswith(container["image"]):
        yield f"{name} has its old image"
    if not entry["started"] or entry["ready"] == (name in unready):
        yield f"{name} is yet to be probed"
    if not condition(item, "PodResizePending") and entry.get("resources", {}) != container.get("resources", {}):
        sizes = (each.get("resources", {}).get("requests") for each in (entry, container))
        if len({str(each) for each in sizes}) > 1:
            yield f"{name} has its old size"


def _containers(item, alive, listening, unready, by_go):
    spec, found = item["spec"], entries(item["status"])
    held_back = False
    for name, container in declared(spec).items():
        if not (entry := found.get(name)):
            yield f"{name} has no status"
            continue
        state, plain_init = entry["state"], name.startswith("init")
        if ("running" in state) != (name in listening) or ("running" in state and run_id(entry) not in alive):
            yield f"the status of {name} is behind"
        elif "running" in state:
            yield from _running(item, container, entry, unready)
            held_back |= plain_init
        elif _lacks_image(container, state, by_go):
            held_back |= name.startswith(("init", "side")) and not listening & {"main", "aux"}
        elif held_back and name != "debug":
            continue
        elif "waiting" in state:
            yield f"{name} is waiting"
        elif name != "debug" and not entry["ready"] and restarts(spec, container, state["terminated"]["exitCode"]):
            yield f"{name} is to run again"
    if not held_back and all("terminated" in each["state"] for each in item["status"].get("containerStatuses", ())):
        yield "the pod is to end"


def is_abandoned(item, alive):
    """The Go kubelet leaves some pods under Never as they are once their sandbox has died."""
    ran = [each["state"] for each in entries(item["status"]).values() if "containerID" in each]
    dead = not (alive or condition(item, "PodReadyToStartContainers") or any("running" in state for state in ran))
    return item["spec"]["restartPolicy"] == "Never" and ran and dead and not ended(item)


def hides_a_run(item, listening):
    """The API server refuses to show an init container as running again once it has finished for good."""
    spec = item["spec"]
    ends = ((name, entry["state"].get("terminated")) for name, entry in entries(item["status"]).items())
    again = ((name, end) for name, end in ends if end and name.startswith("init") and name in listening)
    final = (not restarts(spec, declared(spec)[name], end["exitCode"]) for name, end in again)
    return any(final) and not can_restart_all(spec)


def unrest(item, alive, listening, unready, *, by_go):
    """Why more is to come. `alive` is the IDs that have processes, `listening` the containers that take orders."""
    status, spec = item["status"], item["spec"]
    if "deletionTimestamp" in item["metadata"]:
        yield "the pod is to go"
    if ended(item):
        shown = any("running" in each["state"] for each in entries(status).values())
        if alive or shown or condition(item, "PodReadyToStartContainers"):
            yield "the pod is yet to be stopped"
        return
    if "activeDeadlineSeconds" in spec:
        yield "the pod is past its deadline"
    if status.get("observedGeneration") != item["metadata"]["generation"]:
        yield "the kubelet has not seen the spec"
    if not condition(item, "PodReadyToStartContainers") or "podIP" not in status:
        yield "the pod has no sandbox"
    resizing = conditions(item).get("PodResizeInProgress")
    if (resizing and resizing.get("reason") != "Error") or condition(item, "AllContainersRestarting"):
        yield "a resize or a restart is under way"
    gates_open = all(condition(item, each["conditionType"]) for each in spec.get("readinessGates", ()))
    if condition(item) != (condition(item, "ContainersReady") and gates_open):
        yield "the pod's readiness is behind"
    yield from _containers(item, alive, listening, unready, by_go)
