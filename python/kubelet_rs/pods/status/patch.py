"""From the status that we want and the one that the API server has, to a patch that it accepts. Pure."""

from typing import cast

from kubelet_rs.generated.core import ContainerStatus, Pod, PodStatus
from kubelet_rs.model.api import Json
from kubelet_rs.model.pods import container_statuses, is_mirror, is_terminal, started_containers
from kubelet_rs.pods.sync.observed import container_id
from kubelet_rs.pods.sync.restarts import may_leave_terminated

_OUR_FIELDS = (
    *("reason", "message", "nominatedNodeName", "resize", "hostIP", "hostIPs", "podIP", "podIPs"),
    *("initContainerStatuses", "containerStatuses", "ephemeralContainerStatuses", "resources", "allocatedResources"),
)
"""These go when our status lacks them. Any other field is someone else's, or can never go."""
_OUR_CONDITIONS = (
    *("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"),
    *("PodResizePending", "PodResizeInProgress", "AllContainersRestarting"),
)
_BLANK_CONDITION = {"reason": None, "message": None, "observedGeneration": None}
_REPLACE = {"$patch": "replace"}


def _still_terminated(wanted: ContainerStatus, final: ContainerStatus | None) -> ContainerStatus:
    """A later run's end may take the place of the final one, and its exit code may allow other states again."""
    if final is None or "terminated" in wanted["state"]:
        return wanted
    last = wanted.get("lastState", {})
    if "terminated" not in last or container_id(last["terminated"]) == container_id(final["state"]["terminated"]):
        return final
    return wanted | {"state": last, "lastState": {}, "ready": False, "started": False}


def acceptable(wanted: PodStatus, target: Pod) -> PodStatus:
    """`wanted`, but for what would undo something final in `target`.

    The API server refuses every status in which a container that is not to restart has left `terminated`. That is so
    for an init container under OnFailure, which yet runs again in a new sandbox.
    """
    current, status = target["status"], wanted.copy()
    if is_terminal(current) and current["phase"] != wanted.get("phase") and not is_mirror(target):
        status["phase"] = current["phase"]
    if is_terminal(current) and current["phase"] == status.get("phase") and "reason" not in wanted:
        if "reason" in current:
            status["reason"] = current["reason"]
        if "message" in current:
            status["message"] = current["message"]
    ended = {name: entry for name, entry in container_statuses(current).items() if "terminated" in entry["state"]}
    for container in started_containers(target) if ended else ():
        entry = ended.get(container["name"])
        if entry and may_leave_terminated(target, container, entry["state"]["terminated"]["exitCode"]):
            del ended[container["name"]]
    for key in ("initContainerStatuses", "containerStatuses", "ephemeralContainerStatuses") if ended else ():
        if key in status:
            status[key] = [_still_terminated(each, ended.get(each["name"])) for each in status[key]]
    return status


def _replacing(wanted: object, current: object) -> object:
    """A patch merges into a mapping, so each key that must go is named."""
    if not (isinstance(wanted, dict) and isinstance(current, dict)):
        return wanted
    return dict.fromkeys(current) | {key: _replacing(value, current.get(key)) for key, value in wanted.items()}


def after_patch(wanted: PodStatus, current: PodStatus) -> PodStatus:
    """What `status_patch` makes of `current`, if the API server takes all of it as it is."""
    ours = wanted.get("conditions", [])
    taken = {*_OUR_CONDITIONS, *(each["type"] for each in ours)}
    conditions = [each for each in current.get("conditions", ()) if each["type"] not in taken] + ours
    kept = {key: value for key, value in current.items() if key not in (*_OUR_FIELDS, "conditions")}
    return cast(PodStatus, kept | dict(wanted) | ({"conditions": conditions} if conditions else {}))


def status_patch(wanted: PodStatus, current: PodStatus) -> Json | None:
    """A strategic merge patch, or None if `current` is as wanted. Others' fields and conditions are left alone.

    It restates every field of ours, so the result is right even if `current` was out of date.
    """
    have = {each["type"]: each for each in current.get("conditions", ())}
    ours = {each["type"]: each for each in wanted.get("conditions", ())}
    stale_conditions = [kind for kind in _OUR_CONDITIONS if kind in have and kind not in ours]
    new, old = dict[str, object](wanted), dict[str, object](current)
    stale_fields = [key for key in _OUR_FIELDS if key in old and key not in new]
    same = all(old.get(key) == value for key, value in new.items() if key != "conditions")
    if same and not stale_conditions and not stale_fields and all(have.get(kind) == ours[kind] for kind in ours):
        return None
    patch: Json = dict.fromkeys(stale_fields) | {key: _replacing(value, old.get(key)) for key, value in new.items()}
    if ours or stale_conditions:
        removals = [{"$patch": "delete", "type": kind} for kind in stale_conditions]
        patch["conditions"] = [{**_BLANK_CONDITION, **each} for each in ours.values()] + removals
    if ours:
        others = [kind for kind in have if kind not in ours and kind not in stale_conditions]
        patch["$setElementOrder/conditions"] = [{"type": kind} for kind in (*others, *ours)]
    for key in ("podIPs", "hostIPs"):
        if key in new:
            patch[key] = [*patch[key], _REPLACE]
    return patch
