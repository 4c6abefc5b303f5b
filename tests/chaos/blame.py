"""Which of containerd's calls a kill cut short, by containerd's own log. Nothing else excuses any damage.

containerd does not undo such a call in full, whether it died itself or its caller did. It can leave a shim, a network
namespace or an address that no CRI call shows or removes. It can kill a container that it has only just started,
or refuse to remove one until it is itself restarted.
"""

import os
import re
from collections import defaultdict
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from kube import Kubelet

RUNTIME_LOG = Path(os.environ["LAB_DIR"], "log/containerd.log")
ID = re.compile(r"[0-9a-f]{64}")
_CALL = re.compile(
    r'time="(\S+)" level=\w+ msg="((?:Run|Stop|Remove)PodSandbox|(?:Create|Start|Stop|Remove)Container) (.*)'
)
_UNREAD = 1.0
"""A request can wait this long in the socket, and outlive the agent that sent it."""


class Call(NamedTuple):
    method: str
    text: str
    error: str = ""


class Blame:
    def __init__(self):
        self.cut, self._names, self._sandboxes, self._refused = [], {}, {}, set()
        kills = [
            float(at) for at in re.findall(r"chaos: killed (?:agent|containerd) at (\S+)", Kubelet.log.read_text())
        ]
        self._lost_ends = set()
        pending = defaultdict(list)  # a new agent may repeat a call that is still under way; its own ends first
        for line in RUNTIME_LOG.read_text(errors="replace").splitlines():
            if 'msg="starting containerd"' in line:
                self.cut += [call for calls in pending.values() for _, call in calls]
                pending.clear()
                self._refused.clear()
            elif lost := re.search(r'"cleaning leaked shim process" id=(\w+)', line):
                self._lost_ends.add(lost[1])
            elif refused := re.search(r"RemoveContainer .* cannot delete running task (\w+)", line):
                pending.pop(("RemoveContainer", refused[1]), None)
                self._refused.add(refused[1])
            elif found := _CALL.match(line):
                at, method, text = datetime.fromisoformat(found[1]).timestamp(), found[2], found[3]
                key = method, *re.findall(r"\{Name:[^}]*\}|[0-9a-f]{64}", re.split(" returns | failed", text)[0])
                if " returns " in text:
                    del pending[key][-1:]
                    self._note(text)
                elif " failed" not in text:
                    pending[key].append((at, Call(method, text)))
                elif (
                    pending[key]
                    and (begun := pending[key].pop())
                    and any(begun[0] - _UNREAD <= kill <= at for kill in kills)
                ):
                    self.cut.append(Call(method, text, text.partition("error=")[2]))

    def _note(self, text):
        if " id " in text:
            *sandbox, made = ID.findall(text)
            name = re.findall(r"Name:([^,]*)", text)[0]
            self._names[made] = f"{self._names.get(sandbox[0])}.{name}" if sandbox else name.removesuffix("-node1")
            self._sandboxes[made] = sandbox[0] if sandbox else made

    def touched(self, identity):
        """Whether a call about this container or sandbox, or about a container in it, was cut short."""
        about = {each for call in self.cut for each in ID.findall(call.text)}
        return identity in about or identity in map(self._sandboxes.get, about)

    def wedged(self):
        """The containers that this containerd will not remove, since it lost track of their tasks."""
        return set(filter(self.touched, self._refused))

    def lost_ends(self, name):
        """How many runs of POD.NAME had lost their task when containerd came back, and so their exit code."""
        return sum(self._names.get(each) == name for each in self._lost_ends)

    def announced(self, identity):
        return identity in self._names

    def unanswered(self, method):
        """How many such calls containerd died in."""
        return sum(call.method == method and not call.error for call in self.cut)

    def starts(self, name):
        """The starts of the container POD.NAME that were cut short."""
        starts = (call for call in self.cut if call.method == "StartContainer")
        return [call for call in starts if self._names.get(ID.findall(call.text)[0]) == name]
