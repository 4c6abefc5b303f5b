"""A pod's status, from what is observed and the previous status. Pure.

Values are written the way the API server returns them, so that a plain comparison tells whether there is news.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from kubelet_rs.generated.core import ContainerStatus, Pod, PodCondition, PodPhase, PodStatus, ResourceStatus
from kubelet_rs.model.pods import container_statuses, is_terminal
from kubelet_rs.model.resources import qos_class
from kubelet_rs.model.runtime import State
from kubelet_rs.model.views import AdmissionRejection, Ending
from kubelet_rs.pods.status.conditions import (
    condition,
    incomplete_inits,
    is_true,
    pod_conditions,
    restart_all_conditions,
)
from kubelet_rs.pods.status.containers import ContainerStatuses, close
from kubelet_rs.pods.status.pod_resources import pod_resources, totals
from kubelet_rs.pods.sync.observed import Observed, sandbox_fault
from kubelet_rs.pods.sync.restarts import init_due
from kubelet_rs.support.clock import format_time


class Surroundings(NamedTuple):
    """What a status says that is not about the pod alone."""

    runtime_name: str
    host_ips: Sequence[str]
    recursive_read_only: bool | None
    """Whether the pod's runtime handler supports it. None while the handler is not known."""
    generations: bool = True
    sandbox_condition: bool = True
    pod_resources: bool = False
    device_health: Mapping[str, list[ResourceStatus]] = {}
    """By container. It lacks those whose devices have been given back."""


class End(NamedTuple):
    """How a pod ended, once nothing of it runs."""

    phase: PodPhase
    ending: Ending | None = None


def _addresses(pod: Pod, observed: Observed, previous: PodStatus, host_ips: Sequence[str]) -> list[str]:
    """A pod that ends keeps its last addresses in its status. One that waits for a new sandbox has none."""
    sandbox = observed.runtime.sandbox
    if pod["spec"].get("hostNetwork"):
        return list(host_ips)
    if sandbox and sandbox.ready and sandbox.ips:
        return list(sandbox.ips)
    return [each["ip"] for each in previous.get("podIPs", ())] if observed.stopping else []


def _base(pod: Pod, previous: PodStatus, now: float, around: Surroundings) -> PodStatus:
    status: PodStatus = {"startTime": previous.get("startTime") or format_time(now)}
    status["qosClass"] = previous.get("qosClass") or qos_class(pod)
    if around.generations and (generation := pod["metadata"].get("generation")):
        status["observedGeneration"] = generation
    return status


def with_times_of(status: PodStatus, earlier: PodStatus) -> PodStatus:
    """`status` as it would be had it followed `earlier`."""
    times = {(each["type"], each["status"]): each.get("lastTransitionTime") for each in earlier.get("conditions", ())}
    conditions: list[PodCondition] = [
        each | {"lastTransitionTime": times.get((each["type"], each["status"])) or each["lastTransitionTime"]}
        for each in status["conditions"]
    ]
    return status | {"conditions": conditions, "startTime": earlier.get("startTime") or status["startTime"]}


def rejected_status(
    pod: Pod, rejection: AdmissionRejection, previous: PodStatus, now: float, around: Surroundings
) -> PodStatus:
    status = _base(pod, previous, now, around)
    return status | {"phase": "Failed", "reason": rejection.reason, "message": f"Pod was rejected: {rejection.message}"}


def _live_phase(
    pod: Pod, observed: Observed, previous: PodStatus, entries: Mapping[str, ContainerStatus], all_begun: bool
) -> PodPhase:
    """A pod is Pending again while its init containers run anew, as after a reboot, but not while one cannot start."""
    if not all_begun:
        return "Pending"
    was_pending = previous.get("phase") == "Pending"
    if observed.stopping or sandbox_fault(pod, observed.runtime):
        return "Pending" if pod["spec"].get("initContainers") and was_pending else "Running"
    if not (due := init_due(pod, observed)):
        return "Running"
    entry = entries[due["name"]]
    has_run = "terminated" in entry["state"] or ("waiting" in entry["state"] and entry["lastState"])
    return "Running" if has_run and (due["name"] in observed.failures or not was_pending) else "Pending"


def pod_status(
    pod: Pod,
    observed: Observed,
    previous: PodStatus,
    around: Surroundings,
    end: End | None = None,
    resize_conditions: Sequence[PodCondition] = (),
) -> PodStatus:
    containers = ContainerStatuses(pod, observed, previous, around.runtime_name, around.recursive_read_only)
    status, inits, mains = _base(pod, previous, observed.now, around), containers.inits(), containers.mains()
    entries = {entry["name"]: entry for entry in (*inits, *mains)}
    begun = [any(run.state is not State.CREATED for run in observed.runs.get(each["name"], ())) for each in mains]
    incomplete = [] if any(begun) or is_true(previous, "Initialized") else incomplete_inits(pod, entries)
    if end:
        close(inits, mains, not incomplete)
    phase = status["phase"] = end.phase if end else _live_phase(pod, observed, previous, entries, all(begun))

    # A phase that a controller has made final is the one that is published, and such a pod is never ready.
    published = pod["status"]["phase"] if is_terminal(pod["status"]) else phase
    conditions = [*pod_conditions(pod, observed, previous, published, entries, incomplete), *resize_conditions]
    if not around.sandbox_condition:
        conditions = [each for each in conditions if each["type"] != "PodReadyToStartContainers"]
    if end and (ending := end.ending) and ending.reason:
        status["reason"], status["message"] = ending.reason, ending.message
        if ending.disruption is not None:
            why = ("TerminationByKubelet", ending.disruption)
            conditions.append(condition("DisruptionTarget", True, why, previous, observed.now))
    for each in conditions if "observedGeneration" in status else ():
        each.setdefault("observedGeneration", status["observedGeneration"])
    status["conditions"] = conditions + restart_all_conditions(pod, observed, previous, phase)

    before = container_statuses(previous)
    for entry in mains:
        known = before.get(entry["name"], entry).get("allocatedResourcesStatus") if observed.stopping else None
        if health := around.device_health.get(entry["name"], known):
            entry["allocatedResourcesStatus"] = health
    status["containerStatuses"] = mains
    if inits:
        status["initContainerStatuses"] = inits
    if ephemerals := containers.ephemerals():
        status["ephemeralContainerStatuses"] = ephemerals
    if around.host_ips:
        status["hostIP"], status["hostIPs"] = around.host_ips[0], [{"ip": ip} for ip in around.host_ips]
    if ips := _addresses(pod, observed, previous, around.host_ips):
        status["podIP"], status["podIPs"] = ips[0], [{"ip": ip} for ip in ips]
    if around.pod_resources:
        resizing = phase == "Running" and is_true(status, "PodResizeInProgress") and "resources" in previous
        status["resources"] = previous["resources"] if resizing else pod_resources(pod, running=phase == "Running")
        if requests := totals(pod, "requests"):
            status["allocatedResources"] = requests
    return status
