"""The statuses of a pod's containers. Pure."""

from typing import Literal

from kubelet_rs.generated.core import (
    Container,
    ContainerState,
    ContainerStateTerminated,
    ContainerStatus,
    LinuxContainerUser,
    Pod,
    PodStatus,
    VolumeMountStatus,
)
from kubelet_rs.model.pods import container_statuses, describe, is_sidecar, is_static
from kubelet_rs.model.runtime import RuntimeContainer, State
from kubelet_rs.pods.status.pod_resources import without_empty
from kubelet_rs.pods.sync import restarts
from kubelet_rs.pods.sync.observed import RESTARTING_ALL, STATUS_UNKNOWN, Observed, container_id
from kubelet_rs.support.clock import format_duration, format_time

_Kind = Literal["init", "main", "ephemeral"]

_MESSAGES_IN_ALL = 12 * 1024
_LARGEST_ID = 2**31 - 1
"""The API server refuses a status that names a larger user or group."""
_NEVER_SEEN: ContainerStateTerminated = {
    "exitCode": 137,
    "reason": STATUS_UNKNOWN,
    "message": "The container could not be located when the pod was terminated",
    "startedAt": None,
    "finishedAt": None,
}
_INIT_GONE = "Unable to get init container status from the runtime, but a later container has started"
_INFERRED_DONE: ContainerStateTerminated = {
    "exitCode": 0,
    "reason": "Completed",
    "message": _INIT_GONE,
    "startedAt": None,
    "finishedAt": None,
}


def _time(seconds: float) -> str | None:
    return format_time(seconds) if seconds else None


def _waiting(reason: str, message: str = "") -> ContainerState:
    return {"waiting": {"reason": reason, "message": message} if message else {"reason": reason}}


def _mounts(container: Container, recursive: bool) -> list[VolumeMountStatus]:
    entries = []
    for mount in container.get("volumeMounts", ()):
        entry: VolumeMountStatus = {"name": mount["name"], "mountPath": mount["mountPath"]}
        if mount.get("readOnly"):
            wanted = mount.get("recursiveReadOnly", "Disabled")
            enabled = wanted == "Enabled" or (wanted == "IfPossible" and recursive)
            entry |= {"readOnly": True, "recursiveReadOnly": "Enabled" if enabled else "Disabled"}
        entries.append(entry)
    return entries


def _user(run: RuntimeContainer) -> LinuxContainerUser | None:
    if not run.user:
        return None
    user: LinuxContainerUser = {"uid": run.user["uid"], "gid": run.user["gid"]}
    if groups := run.user["supplemental_groups"]:
        user["supplementalGroups"] = groups
    return user if all(0 <= number <= _LARGEST_ID for number in (user["uid"], user["gid"], *groups)) else None


class ContainerStatuses:
    def __init__(
        self, pod: Pod, observed: Observed, previous: PodStatus, runtime_name: str, recursive_read_only: bool | None
    ) -> None:
        """`recursive_read_only` is what the pod's runtime handler supports, or None if that is not known."""
        spec = pod["spec"]
        self._pod, self._observed, self._previous = pod, observed, container_statuses(previous)
        self._runtime_name, self._recursive = runtime_name, recursive_read_only
        self._not_yet = "PodInitializing" if spec.get("initContainers") else "ContainerCreating"
        count = len(spec["containers"]) + len(spec.get("initContainers", ())) + len(spec.get("ephemeralContainers", ()))
        self._longest_message = _MESSAGES_IN_ALL // count

    def inits(self) -> list[ContainerStatus]:
        inits = self._pod["spec"].get("initContainers", ())
        entries = [self._status(container, "init") for container in inits]
        for container, entry in zip(inits[: restarts.inits_passed(self._pod, self._observed)], entries, strict=False):
            if is_sidecar(container):
                continue
            if (run := self._observed.last(container["name"])) is None or run.reason == STATUS_UNKNOWN:
                entry |= {"state": {"terminated": _INFERRED_DONE}, "ready": True}
            elif is_static(self._pod) and all(run.id != each.id for each in self._observed.runtime.containers):
                entry["state"].get("terminated", {}).setdefault("message", _INIT_GONE)
        return entries

    def mains(self) -> list[ContainerStatus]:
        entries = (self._status(container, "main") for container in self._pod["spec"]["containers"])
        return sorted(entries, key=lambda entry: entry["name"])

    def ephemerals(self) -> list[ContainerStatus]:
        entries = [self._status(each, "ephemeral") for each in self._pod["spec"].get("ephemeralContainers", ())]
        for entry in entries:
            del entry["started"]  # it has no probes
        return sorted(entries, key=lambda entry: entry["name"])

    def _terminated(self, run: RuntimeContainer) -> ContainerState:
        ended: ContainerStateTerminated = {
            "exitCode": run.exit_code,
            "startedAt": _time(run.started_at),
            "finishedAt": _time(run.finished_at),
            "containerID": f"{self._runtime_name}://{run.id}",
        }
        if run.state is not State.EXITED:
            return {"terminated": ended | {"exitCode": 137, "reason": STATUS_UNKNOWN}}
        if run.reason:
            ended["reason"] = run.reason
        if message := run.message.encode()[: self._longest_message].decode(errors="ignore"):
            ended["message"] = message
        return {"terminated": ended}

    def _failure(self, name: str) -> ContainerState | None:
        failure = self._observed.failures.get(name)
        return _waiting(failure.reason, failure.message) if failure and failure.reason else None

    def _why_waiting(self, container: Container, run: RuntimeContainer) -> ContainerState | None:
        """For a run that gets a successor. None if it may show as terminated until then."""
        pod, observed, before = self._pod, self._observed, self._previous.get(run.name)
        backing_off = restarts.back_off_left(pod, container, run, observed)
        if (failure := self._failure(run.name)) and (observed.failures[run.name].held or not backing_off):
            return failure
        if backing_off:
            seconds = format_duration(restarts.back_off_seconds(pod, container, run, observed))
            message = f"back-off {seconds} restarting failed container={run.name} pod={describe(pod)}"
            return _waiting("CrashLoopBackOff", message)
        if observed.is_reset(run):
            return _waiting(RESTARTING_ALL, "All containers of the pod are being restarted")
        if before and "waiting" in before["state"] and container_id(before) == run.id:
            return before["state"]
        return None if restarts.may_leave_terminated(pod, container, run.exit_code) else _waiting("ContainerCreating")

    def _status(self, container: Container, kind: _Kind) -> ContainerStatus:
        observed, name = self._observed, container["name"]
        entry: ContainerStatus = {
            "name": name,
            "state": {},
            "lastState": {},
            "ready": False,
            "started": False,
            "restartCount": 0,
            "image": container["image"],
            "imageID": "",
        }
        runs, before = observed.runs.get(name, ()), self._previous.get(name) or entry.copy()
        if container.get("volumeMounts"):
            known = before.get("volumeMounts") if self._recursive is None else None
            entry["volumeMounts"] = known or _mounts(container, bool(self._recursive))
        if not runs:  # the Go kubelet tells of runs that it has removed without their IDs
            entry |= {"restartCount": before.get("restartCount", 0), "lastState": before.get("lastState", {})}
            return entry | {"state": self._failure(name) or _waiting(self._not_yet)}

        run, allocated = runs[0], container.get("resources", {})
        entry |= {"containerID": f"{self._runtime_name}://{run.id}", "restartCount": run.restart_count}
        entry |= {"image": run.image or container["image"], "imageID": run.image_ref}
        actual = observed.actuated[name].own if run.running and name in observed.actuated else allocated
        entry |= {"resources": without_empty(actual), "lastState": self._last_state(runs, before)}
        if allocated.get("requests"):
            entry["allocatedResources"] = allocated["requests"]
        if user := _user(run):
            entry["user"] = {"linux": user}
        elif "user" in before and container_id(before) == run.id:  # the runtime has forgotten the run
            entry["user"] = before["user"]
        plain_init = kind == "init" and not is_sidecar(container)
        if run.running:
            probes = observed.probe(run)
            ready = probes.ready and kind != "ephemeral" and not plain_init
            state: ContainerState = {"running": {"startedAt": _time(run.started_at)}}
            return entry | {"state": state, "started": probes.started, "ready": ready}
        if run.state is not State.EXITED and not observed.stopping:
            return entry | {"state": self._failure(name) or _waiting(self._not_yet)}
        again = kind != "ephemeral" and restarts.runs_again(self._pod, container, run, observed, init=kind == "init")
        if again and (waiting := self._why_waiting(container, run)):
            return entry | {"state": waiting, "lastState": self._terminated(run)}
        needed_by_new_sandbox = plain_init and not (observed.stopping or observed.current(name))
        if needed_by_new_sandbox and (waiting := self._failure(name)):
            return entry | {"state": waiting, "lastState": self._terminated(run)}
        is_done = plain_init and restarts.init_succeeded(run) and run.id not in observed.replacing
        return entry | {"state": self._terminated(run), "ready": is_done}

    def _last_state(self, runs: tuple[RuntimeContainer, ...], before: ContainerStatus) -> ContainerState:
        if len(runs) > 1 and runs[1].state is State.EXITED:
            return self._terminated(runs[1])
        if container_id(before) not in ("", runs[0].id) and "terminated" in before["state"]:
            return before["state"]
        last = before.get("lastState", {})
        return {} if container_id(last.get("terminated")) == runs[0].id else last


def close(inits: list[ContainerStatus], mains: list[ContainerStatus], initialized: bool) -> None:
    """In a final status, a container whose turn had come is no longer waiting."""
    reached = max((index + 1 for index, entry in enumerate(inits) if "waiting" not in entry["state"]), default=1)
    for entry in (*inits, *mains) if initialized else inits[:reached]:
        if "waiting" in entry["state"]:
            entry["state"] = {"terminated": _NEVER_SEEN}
