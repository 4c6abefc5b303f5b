"""The differences that docs/compatibility.md lists, each under the subject of its row there."""

import re
from collections.abc import Callable
from typing import NamedTuple

from settling import HIDDEN_RUN

from harness.kube import RELEASE
from harness.pod_rules import restarts


class Case(NamedTuple):
    """A difference in one scene, with that scene as each kubelet showed it."""

    path: tuple
    theirs: object
    ours: object
    spec: dict
    steps: list
    """Up to this scene."""
    their_view: dict
    our_view: dict
    ended_before: bool
    """Our pod had ended by the scene before this one."""

    def after(self, event):
        return any(event in (step.get("do"), step.get("node")) for step in self.steps)

    @property
    def sandbox_died(self):
        return self.after("reboot") or self.after("kill_sandbox")

    @property
    def ended(self):
        return self.our_view["status"]["phase"] in ("Succeeded", "Failed")

    def about(self, field):
        """The container, if the difference lies in this field of its status."""
        return self.path[1] if self.path[0] == "status" and self.path[2:3] == (field,) else None

    def their_end(self, name, field):
        return self.their_view["status"][name][field].get("terminated", {})

    def runs(self, name):
        return "running" in self.our_view["status"].get(name, {}).get("state", {})

    def declared(self, name):
        containers = self.spec["initContainers"] + self.spec["containers"]
        return next((each for each in containers if each["name"] == name), {})


class Row(NamedTuple):
    subject: str
    parts_ways: bool
    """The two pods lead different lives from here on, so the rest of the story is not compared."""
    matches: Callable[[Case], object]


ROWS = []


def row(subject, *, parts_ways=False):
    return lambda matches: ROWS.append(Row(subject, parts_ways, matches))


def listed_difference(case):
    return next((each for each in ROWS if each.matches(case)), None)


@row("A pod under `Never` whose sandbox dies", parts_ways=True)
def _(case):
    cut_short = case.spec["restartPolicy"] == "Never" and case.steps[-1].get("do") == "kill_sandbox"
    by_go = case.theirs == "the pod is abandoned" or (cut_short and case.theirs == "Succeeded")
    return by_go and case.our_view["status"]["phase"] == "Failed"


@row("A container whose own policy is `Never`, in a new sandbox", parts_ways=True)
def _(case):
    only_go_ran_it = case.path[0] == "ran" and case.theirs and "start" in case.theirs and "start" not in str(case.ours)
    return only_go_ran_it and case.sandbox_died and case.declared(case.path[1]).get("restartPolicy") == "Never"


@row("A pod whose sandbox dies, with no container that would run again", parts_ways=True)
def _(case):
    only_go_ran_it = case.path[0] == "ran" and "start" in str(case.theirs) and "start" not in str(case.ours)
    done = all(each.get("restartPolicy") == "Never" for each in case.spec["containers"])
    return only_go_ran_it and case.path[1].startswith(("init", "side")) and case.sandbox_died and done and case.ended


@row("A container that waits to run again when the node ends its pod")
def _(case):
    name = case.about("state") or case.about("lastState")
    lost = name and case.ended and case.their_end(name, "state").get("reason") == "ContainerStatusUnknown"
    return lost and case.their_end(name, "lastState") == case.our_view["status"][name]["state"].get("terminated")


@row("A container that exits with 0 when it is stopped for a dead sandbox", parts_ways=True)
def _(case):
    if case.steps[-1].get("do") == "kill_sandbox" and case.path == ("status", "phase"):
        return (case.theirs, case.ours, case.spec["restartPolicy"]) == ("Succeeded", "Running", "OnFailure")
    if case.path[0] != "ran" or not case.after("kill_sandbox") or not case.declared(case.path[1]):
        return False
    if case.steps[-1].get("do") == "kill_sandbox":
        return str(case.theirs).endswith("term") and "term start" in str(case.ours)
    inits_ended_now = case.steps[-1].get("do") in ("exit", "oom") and "init" in str(case.our_view["did"])
    return inits_ended_now and not case.theirs and case.their_end(case.path[1], "state").get("exitCode") == 0


@row("A container that is killed by SIGKILL", parts_ways=True)
def _(case):
    """Go has tried to start it in the sandbox that took it along."""
    died_together = case.steps[-1].get("do") == "kill_sandbox" and case.spec.get("shareProcessNamespace")
    return died_together and (case.theirs == "StartError" or (case.about("restartCount") and case.theirs > case.ours))


@row("The address of a pod that has ended")
def _(case):
    address = case.path in (("status", "podIP"), ("status", "podIPs"))
    return address and case.ended and (not case.theirs or case.after("swap"))


@row("`lastState`")
def _(case):
    if not (name := case.about("lastState")):
        return False
    theirs, removed = case.their_end(name, "lastState"), name.startswith(("init", "side")) and case.sandbox_died
    repeated = theirs and theirs == case.their_end(name, "state")
    collected = not theirs and case.our_view["status"][name]["restartCount"]
    return removed or collected or repeated or theirs.get("reason") == "RestartingAllContainers"


@row("A container that is down, after the Go kubelet has removed its runs")
def _(case):
    name = case.path[1] if case.path[0] == "status" and len(case.path) > 2 else ""
    theirs, ours = (view["status"].get(name) for view in (case.their_view, case.our_view))
    if not (case.declared(name) and theirs and ours):
        return False
    is_down = "running" not in ours["state"] and theirs["state"].keys() == ours["state"].keys()
    made_up = "treat it as exited normally" in str(theirs["lastState"])
    return is_down and "containerID" not in theirs and ("containerID" in ours or made_up)


@row("A new image that cannot be pulled, for a container that its policy would not restart", parts_ways=True)
def _(case):
    name = case.steps[-1].get("container") if case.steps[-1].get("do") == "image" else None
    if not case.declared(name) or case.our_view["status"][name]["state"].get("waiting") != "for its image":
        return False
    end = case.their_end(name, "state")
    return end and not restarts(case.spec, case.declared(name), end["exitCode"])


@row("A termination message that comes from the log")
def _(case):
    return str(case.theirs).startswith("Error on reading termination message from logs")


@row("A sidecar that has exited with 0 and cannot start again")
def _(case):
    name = case.about("state") or case.about("lastState") or ""
    if not name.startswith("side") or case.their_end(name, "state").get("exitCode") != 0:
        return False
    ours = case.our_view["status"][name]
    kept_by_go = case.after("swap") and ours["state"] == ours["lastState"]
    return kept_by_go or ours["state"].get("waiting") == "for its image"


@row("A pod deleted before it started")
def _(case):
    if case.path == ("status", "conditions", "AllContainersRestarting", "reason"):
        return case.ours == "PodFailed"
    name = "main" if case.path[:3] == ("status", "conditions", "Initialized") else case.about("state")
    never_ran = name in ("main", "aux") and "containerID" not in case.our_view["status"][name]
    return never_ran and case.ended and case.our_view["status"]["conditions"]["Initialized"]["status"] == "True"


@row("A resize of a pod that has ended")
def _(case):
    sizes = case.about("resources") or case.about("allocatedResources") or case.path[1:2] == ("allocatedResources",)
    return sizes and case.ended and case.after("resize") and any("node" in step for step in case.steps)


@row("A resize of a container that does not run")
def _(case):
    def was_down(step):
        return step["container"].startswith("init") or step.get("node") == "reboot" or not case.runs(step["container"])

    of_init = (case.about("resources") or case.about("allocatedResources") or "").startswith(("init", "side"))
    whole = case.path[0] == "limits" or case.path[:2] == ("status", "allocatedResources")
    shows = whole or (of_init and not case.runs(case.path[1]))
    return shows and any(step.get("do") == "resize" and was_down(step) for step in case.steps)


@row("A resize while the machine is down", parts_ways=True)
def _(case):
    step = case.steps[-1]
    twice = case.path[0] == "ran" and "term start" in str(case.theirs) and "term" not in str(case.ours)
    return twice and (step.get("node"), step.get("do")) == ("reboot", "resize")


@row("An init container that loses a process to the OOM killer, and exits with 0", parts_ways=True)
def _(case):
    said = case.path == ("status", "conditions", "Initialized", "status") and case.theirs == "True"
    return said and case.steps[-1].get("do") == "oom" and case.steps[-1]["code"] == 0 and not case.runs("main")


@row("An init container that runs again under `OnFailure`", parts_ways=True)
def _(case):
    stale = case.spec["restartPolicy"] == "OnFailure" and (case.theirs, case.ours) == ("Pending", "Running")
    has_init = any(each["name"].startswith("init") for each in case.spec["initContainers"])
    hidden = case.our_view["stuck"] == HIDDEN_RUN or (stale and has_init)
    return case.their_view["stuck"] and hidden and case.sandbox_died


@row("A Job's pod that is deleted while a container is being replaced")
def _(case):
    outcomes = (case.their_view["status"]["phase"], case.our_view["status"]["phase"])
    replaced = (case.after("image") or case.after("resize")) and case.spec["restartPolicy"] != "Always"
    about_outcome = case.path[:2] in (("status", "phase"), ("status", "conditions"))
    return about_outcome and replaced and outcomes == ("Succeeded", "Failed") and case.after("delete")


@row("A preStop hook, if the runtime then fails to stop the container")
def _(case):
    once = re.sub("(preStop )+", "preStop ", str(case.theirs))
    return case.path[0] == "ran" and case.steps[-1].get("node") == "runtime outage" and once == case.ours


@row("A container that fails its liveness probe while the runtime is down", parts_ways=True)
def _(case):
    step, spared = case.steps[-1], case.their_view["stuck"] == "a container is yet to end"
    return (step.get("node"), step.get("do")) == ("runtime outage", "sick") and spared and not case.our_view["stuck"]


@row("A pod that is deleted while the runtime is down", parts_ways=True)
def _(case):
    step, unwarned = case.steps[-1], case.path[0] == "ran" and not case.theirs and str(case.ours).endswith("term")
    killed = unwarned and case.their_end(case.path[1], "state").get("exitCode") == 137
    return (step.get("node"), step.get("do")) == ("runtime outage", "delete") and killed


@row("An init container's restart count, after a new sandbox")
def _(case):
    name = case.about("restartCount") or ""
    return name.startswith(("init", "side")) and case.sandbox_died and case.theirs < case.ours


@row("An edit of a pod that has ended")
def _(case):
    debug = case.path == ("status", "debug") and "waiting" in (case.theirs or case.ours)["state"]
    image = (name := case.about("image")) and "containerID" not in case.our_view["status"][name]
    deadline = (
        case.path in (("status", "reason"), ("status", "message")) and case.after("deadline") and case.ended_before
    )
    return case.ended and (debug or image or deadline)


@row("A pod with a sidecar, whose main containers cannot start after a reboot")
def _(case):
    states = (case.our_view["status"][each["name"]]["state"] for each in case.spec["containers"])
    pending = case.path == ("status", "phase") and (case.theirs, case.ours) == ("Pending", "Running")
    return RELEASE == 34 and pending and case.sandbox_died and not any("running" in each for each in states)


@row("A pod's cgroup, where an init container or sidecar has no limit")
def _(case):
    resource = case.path[-1].partition(".")[0] if case.path[0] == "limits" else None
    lacking = any(resource not in each.get("resources", {}).get("limits", {}) for each in case.spec["initContainers"])
    return RELEASE == 34 and resource and lacking and case.ours in ("-1", "9223372036854771712", "max", "max 100000")


@row("The downward API's limit of a container that has only its pod's")
def _(case):
    return RELEASE == 34 and case.path[0] == "saw" and "/about/limit:" in case.path[-1] and case.spec.get("resources")
