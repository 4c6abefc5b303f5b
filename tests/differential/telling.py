"""Tells stories to the kubelet that is on stage. A record has one scene for a pod's start, each step, and its end."""

import contextlib
import json
import threading
import time
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import events
from cast import Cast
from settling import HIDDEN_RUN, declared, hides_a_run, is_abandoned, unrest
from stage import TIMEOUT, Curtain, RefusalError, next_generation
from stories import DRIVER, NAMESPACE, plot_of

from harness.csi_steps import ON_THIS_NODE
from harness.kube import NODE, condition, wait_for
from harness.machine import SLOWDOWN, anything_left, resources_held
from harness.pod_rules import entries
from harness.workloads import ended

_QUIET, _NUDGE, _ABANDONED = 1.2, 3.0, 5 * SLOWDOWN
_PATIENCE = 20 * SLOWDOWN
"""A pod is stuck once the whole node has been idle for so long."""
_LONGEST_SCENE = 150 * SLOWDOWN
_VOLUME_BEHIND = "a volume is behind"
_MOST_RESTARTS = 6
"""In one step. More is a crash loop."""


def _version(item):
    return int(item["metadata"]["resourceVersion"])


def _restart_counts(item):
    return Counter({name: entry["restartCount"] for name, entry in entries(item["status"]).items()})


def _progress(item):
    """Not the reasons for waiting, which alternate for as long as an image is absent."""
    states = [(each["restartCount"], each["ready"], *each["state"]) for each in entries(item["status"]).values()]
    return item["status"].get("observedGeneration"), item["status"].get("conditions"), states


class Telling:
    def __init__(self, stage, story):
        self.stage, self.namespace = stage, f"story-{uuid.uuid4().hex[:10]}"
        self.path = f"/api/v1/namespaces/{self.namespace}"
        self._story = json.loads(json.dumps(story).replace(NAMESPACE, self.namespace))
        self.cast = Cast(self.namespace, [*declared(story["pod"]["spec"]), "debug"])
        self.pod, self._gone, self._changed, self._lock = None, False, threading.Event(), threading.Lock()
        self.doomed = set()
        """The IDs of the containers and sandboxes that are to end."""
        self.failing, self.unready = {}, set()
        """By container and kind of probe, the run that fails it. That is None until one has been asked."""
        self._values, self._value_count, self._lapses = {}, 0, set()

    # What other threads call.

    def notice(self, kind, item):
        with self._lock:
            before, self._gone = self.pod, self._gone or kind == "DELETED"
            if before and _version(item) <= _version(before):
                return
            self.pod = item
        if before and condition(before) and not condition(item):
            self._lapses.add("was not ready")
        if before and before["status"]["phase"] != item["status"]["phase"] == "Pending":
            self._lapses.add("was Pending again")
        if before and not self._gone and _restart_counts(before) - _restart_counts(item):
            self._lapses.add("lost restarts")
        if not before or self._gone or _progress(before) != _progress(item):
            self.stage.progress_at = time.monotonic()
        self._changed.set()

    def answer(self, name, what):
        """Whether a probe passes."""
        if what in ("postStart", "preStop"):
            self.cast.note(name, what)
        if (name, what) in self.failing:
            wait_for(lambda: self.cast.order(name), "the container to be ready for a signal")
            if self.failing.get((name, what), 0) in (None, run := self.cast.run(name)):
                self.failing[name, what] = run
                return False
        return not (what == "readiness" and name in self.unready)

    # What events call.

    def _send(self, method, path, body=None):
        try:
            reply = self.stage.call(method, f"{self.path}/pods{path}", body)
        except RefusalError as error:
            return f"refused: {error}"
        if "resourceVersion" in reply["metadata"] and reply["kind"] == "Pod":  # a deletion's answer may be neither
            self.notice("MODIFIED", reply)
        return "done"

    def patch(self, change, subresource=""):
        return self._send("PATCH", f"/story{subresource}", change)

    def delete(self, grace=None):
        return self._send("DELETE", "/story" if grace is None else f"/story?gracePeriodSeconds={grace}")

    def new_value(self, files):
        """One that these files of the pod's volumes are to hold."""
        self._value_count += 1
        self._values[files] = f"value-{self._value_count}"
        return self._values[files]

    def await_deaths(self):
        wait_for(lambda: not self.doomed & self.cast.processes().keys(), "a process to end", TIMEOUT)

    # The story.

    def _add_claim(self, name, source, owners=()):
        """Bound, as the controllers would have it."""
        call, volume = self.stage.call, f"{self.namespace}-{name}"
        common = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
        spec = common | {"volumeName": volume, "resources": {"requests": {"storage": "1Gi"}}}
        claims = f"{self.path}/persistentvolumeclaims"
        claim = call("POST", claims, {"metadata": {"name": name, "ownerReferences": owners}, "spec": spec})
        reference = {key: claim["metadata"][key] for key in ("namespace", "name", "uid")}
        meta = {"name": volume, "annotations": {"pv.beta.kubernetes.io/gid": "4321"}}
        spec = common | source | {"capacity": {"storage": "1Gi"}, "claimRef": reference}
        call("POST", "/api/v1/persistentvolumes", {"metadata": meta, "spec": spec})
        call("PATCH", f"{claims}/{name}/status", {"status": {"phase": "Bound", "capacity": spec["capacity"]}})

    def _create(self):
        call, item = self.stage.call, self._story["pod"]
        call("POST", "/api/v1/namespaces", {"metadata": {"name": self.namespace}})
        call("POST", f"{self.path}/serviceaccounts", {"metadata": {"name": "default"}})
        call("POST", f"{self.path}/configmaps", {"metadata": {"name": "c"}, "data": {"KEY": "value"}})
        call("POST", f"{self.path}/secrets", {"metadata": {"name": "s"}, "stringData": {"KEY": "hush"}})
        volumes = {each["name"] for each in item["spec"]["volumes"]}
        if "local" in volumes:
            self._add_claim("local", {"local": {"path": f"{self.cast.home}/local"}, "nodeAffinity": ON_THIS_NODE})
        if "claimed" in volumes:
            self._add_claim("claimed", {"csi": {"driver": DRIVER, "volumeHandle": f"{self.namespace}-claimed"}})
        bound_later = self._story["nominated"] or "generic" in volumes
        if bound_later:
            del item["spec"]["nodeName"]
        if (outcome := self._send("POST", "", item)) != "done":
            return outcome
        self.cast.uid = self.pod["metadata"]["uid"]
        if "generic" in volumes:
            owner = {"apiVersion": "v1", "kind": "Pod", "name": "story", "uid": self.cast.uid, "controller": True}
            self._add_claim("story-generic", {"csi": {"driver": DRIVER, "volumeHandle": self.namespace}}, [owner])
        if self._story["nominated"]:
            self.patch({"status": {"nominatedNodeName": NODE}}, "/status")
        if bound_later:
            binding = {"metadata": {"name": "story"}, "target": {"kind": "Node", "name": NODE}}
            call("POST", f"{self.path}/pods/story/binding", binding)
        return outcome

    def _unrest(self):
        item, alive = self.pod, self.cast.processes().keys()
        if self._gone:
            return "the pod is yet to be stopped" if alive else None
        listening = self.cast.listening()
        failing = {name for (name, _), run in list(self.failing.items()) if run in (None, self.cast.run(name))}
        if self.doomed & alive or failing & listening:
            return "a container is yet to end"
        if reason := next(unrest(item, alive, listening, self.unready, by_go=self.stage.go_runs), None):
            return reason
        files = self._values.items() if not ended(item) else ()
        stale = any(value not in text for pattern, value in files for text in self.cast.volume_files(pattern))
        return _VOLUME_BEHIND if stale else None

    def _given_up(self, reason, unchanged_for):
        """Why it is no use waiting for the pod, if so."""
        if unchanged_for > _PATIENCE and self.stage.has_idled(_PATIENCE):
            return reason
        if unchanged_for > _ABANDONED and hides_a_run(self.pod, self.cast.listening()):
            return HIDDEN_RUN
        abandoned = self.stage.go_runs and unchanged_for > _ABANDONED and is_abandoned(self.pod, self.cast.processes())
        return "the pod is abandoned" if abandoned and self.stage.has_idled(_QUIET) else None

    def _needs_nudge(self, reason, unchanged_for):
        """Go would get there by itself, in up to a minute and a half. We must get there unprompted."""
        node_is_idle = time.monotonic() - self.stage.progress_at > _NUDGE
        overdue = reason == _VOLUME_BEHIND or node_is_idle or unchanged_for > _PATIENCE
        return self.stage.go_runs and not self._gone and overdue

    def _settle(self):
        """Returns why the pod does not come to rest, or None once it has."""
        began = changed_at = calm_since = time.monotonic()
        counts, progress, nudge_at = _restart_counts(self.pod), None, began + _NUDGE
        while True:
            self._changed.clear()
            now, reason = time.monotonic(), self._unrest()
            if _progress(self.pod) != progress:
                changed_at, calm_since, progress = now, now, _progress(self.pod)
            elif reason:
                calm_since = now
            elif now - calm_since >= _QUIET:
                return None
            if max((_restart_counts(self.pod) - counts).values(), default=0) > _MOST_RESTARTS:
                return "a crash loop"
            if now - began > _LONGEST_SCENE:
                return reason or "its status goes on changing"
            if reason and (stuck := self._given_up(reason, now - changed_at)):
                return stuck
            if reason and now > nudge_at and self._needs_nudge(reason, now - changed_at):
                self.patch({"metadata": {"annotations": {"nudge": str(now)}}})
                nudge_at = now + _NUDGE + (now - began) / 2
            self._changed.wait(1.5 if reason else _QUIET - (now - calm_since))

    def _await_kubelet(self):
        """After an outage there may be nothing to see. A new generation shows when the kubelet is back at this pod."""
        if self._gone or ended(self.pod):
            return None
        self.patch(next_generation(self.pod))
        return self._settle()

    def _look(self):
        """Returns the containers that run, once each has noted what it sees."""
        listening = self.cast.listening()
        for name in listening:
            self.cast.ask_to_look(name)
        for name in listening:
            wait_for(lambda name=name: self.cast.saw(name) or not self.cast.order(name), f"{name} to look", TIMEOUT)
        return listening

    def _scene(self, did, step):
        stuck = self._settle() or ("node" in step and self._await_kubelet()) or None
        self.failing.clear()
        listening = self._look()
        ledger, lapses, self._lapses = self.cast.news(), self._lapses, set()
        ran = {line.split()[0] for line in ledger if line.startswith("init")}
        scene = {"did": did, "stuck": stuck, "gone": self._gone, "ledger": ledger, "lapses": sorted(lapses)}
        scene |= {"status": self.pod["status"], "listening": sorted(listening), "by go": self.stage.go_runs}
        scene["limits"] = self.cast.limits() if listening else {}
        scene["saw"] = {name: self.cast.saw(name) for name in listening | ran}
        return json.loads(json.dumps(scene).replace(self.namespace, NAMESPACE))

    def tell(self, curtain):
        did = self._create()
        record = [self._scene(did, {})] if self.pod else []
        for step in [*self._story["steps"], {"do": "delete", "grace": None}]:
            over = not record or self._gone or record[-1]["stuck"]
            if record and record[-1]["stuck"] and not self._gone:
                self.delete(0)
            with curtain if "node" in step else contextlib.nullcontext():
                did = getattr(events, step["do"])(self, step) if "do" in step and not over else None
            if not over:
                record.append(self._scene(did, step))
        return record or [{"invalid": did}]


def _leftovers(stage, tellings):
    """The Go kubelet leaves records and logs to a collection that comes once a minute."""
    look = resources_held if stage.go_runs else anything_left
    left, deadline = {}, time.monotonic() + 2 * _PATIENCE
    for telling in (each for each in tellings if each.pod):
        while (things := look(telling.pod)) and time.monotonic() < deadline:
            time.sleep(1)
        deadline = deadline if things else time.monotonic() + 2 * _PATIENCE
        left[telling] = [str(each).replace(telling.namespace, NAMESPACE) for each in things]
    return left


def tell_side_by_side(stage, command, stories):
    """The records of stories that have one plot."""
    stage.cast(command)
    tellings, curtain = [Telling(stage, each) for each in stories], Curtain(stage, plot_of(stories[0]), len(stories))
    stage.tellings.update((each.namespace, each) for each in tellings)

    def tell(telling):
        try:
            return telling.tell(curtain)
        except threading.BrokenBarrierError:
            return None
        except BaseException:
            curtain.drop()
            raise

    with ThreadPoolExecutor(len(stories)) as threads:
        records = list(threads.map(tell, tellings))
    left = _leftovers(stage, tellings)
    for telling, record in zip(tellings, records, strict=True):
        record[-1] |= {"left behind": left.get(telling, []), "namespace": telling.namespace}
    stage.tellings.clear()
    return records
