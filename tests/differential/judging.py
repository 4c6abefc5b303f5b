"""From two records of a story to their differences."""

import itertools
import re

from listed import Case, listed_difference
from settling import PULL_FAILURES

from harness.comparing import Difference, comparable_status, differences, evened
from harness.pod_rules import entries
from harness.workloads import ended

_LISTS = ("initContainerStatuses", "containerStatuses", "ephemeralContainerStatuses")


def _status(status):
    """Generations are left out: each kubelet has been shown to keep up with them before a scene is taken."""
    status = comparable_status(status)
    status.pop("observedGeneration", None)
    containers = entries(status)
    for entry in containers.values():
        if entry["state"].get("waiting", {}).get("reason") in PULL_FAILURES:
            entry["state"]["waiting"] = "for its image"
    conditions = {each["type"]: each | {"observedGeneration": None} for each in status.get("conditions", ())}
    for each in conditions.values():
        if each.get("message"):
            each["message"] = re.sub(r"used: \d+", "used: N", each["message"])
    return {key: value for key, value in status.items() if key not in _LISTS} | containers | {"conditions": conditions}


def _in_order(ledger, what):
    """Main containers have no order among themselves, and nothing waits for the others to stop."""
    unordered = ("debug", "init") if what == "term" else "debug"
    names = [name for name, done in map(str.split, ledger) if done == what and not name.startswith(unordered)]
    return " ".join(
        name for name, _ in itertools.groupby("mains" if each in ("main", "aux") else each for each in names)
    )


def _line(line):
    """A mount is known by its place, its type and whether it is writable, and a tmpfs by its size as well."""
    if mount := re.fullmatch(r"\S+ (/mnt/\S+ \S+ r[ow])\S*?(,size=\w+)?(,[^s]\S*)? 0 0", line):
        return f"mount {mount[1]}{mount[2] or ''}"
    return " ".join(sorted(line.split())) if line.startswith("/etc/resolv.conf:options") else line


def _saw(scene, name):
    """A container that has ended looked at its start, while others were leaving their marks."""
    seen = (line for line in scene["saw"][name] if name in scene["listening"] or "/mark-" not in line)
    seen = dict.fromkeys(map(_line, seen), True)
    mounted = {line.split()[1] for line in seen if line.startswith("mount ")}
    # An empty directory that is another container's mount point is made sooner by Go, and so gets fsGroup's setgid bit.
    return {line: True for line in seen if "/inner has " not in line or line.split()[0] in mounted}


def view(story, scene):
    if "invalid" in scene:
        return {}
    spec = story["pod"]["spec"]
    ran = {}
    for name, what in map(str.split, scene["ledger"]):
        key = f"{name} {what}" if what == "postStart" else name  # that hook races with the container's first line
        ran[key] = f"{ran.get(key, '')} {what}".strip()
    found = {key: scene.get(key) for key in ("did", "stuck", "gone", "limits")}
    found |= {"ran": ran, "order of starts": _in_order(scene["ledger"], "start"), "status": _status(scene["status"])}
    if spec["terminationGracePeriodSeconds"] > 10:  # once the period is over, all get their signal at once
        found["order of stops"] = _in_order(scene["ledger"], "term")
    return evened(found | {"saw": {name: _saw(scene, name) for name in scene["saw"]}})


def _lapses(theirs, ours):
    """A state that passes can escape either kubelet's notice. One counts if Go had none, and no restart caused it."""
    own = set(ours.get("lapses", ())) - set(theirs.get("lapses", ()))
    if ours.get("by go"):  # its start makes a pod unready whose container is less than ten seconds old
        own.discard("was not ready")
    return sorted(own & {"lost restarts"} if ours.get("ledger") else own) or None


def steps_of(story):
    """One for each scene."""
    return [{"do": "create"}, *story["steps"], {"do": "delete", "grace": None}]


def judge(story, theirs, ours):
    """The differences, each with its scene's number first in its path, and the listed ones that were met."""
    found, met, steps = [], set(), steps_of(story)
    for number, (their_scene, our_scene) in enumerate(zip(theirs, ours, strict=False)):
        their_view, our_view = view(story, their_scene), view(story, our_scene)
        our_view["lapses"] = _lapses(their_scene, our_scene)
        unlisted, parted = [], False
        ended_before = number > 0 and ended(ours[number - 1])
        for each in differences(their_view, our_view):
            case = Case(*each, story["pod"]["spec"], steps[: number + 1], their_view, our_view, ended_before)
            if row := listed_difference(case):
                met.add(row.subject)
                parted |= row.parts_ways
            else:
                unlisted.append(each._replace(path=(number, *each.path)))
        if parted:
            break
        found += unlisted
    if left := ours[-1]["left behind"]:
        found.append(Difference((len(steps) - 1, "left behind"), theirs[-1]["left behind"], left))
    return found, met
