"""Judges each start and stop that the agent asks of the runtime, from the pod's spec alone."""

from collections import Counter

from harness.pod_rules import containers_of, restarts, rule_action
from kubelet_rs.runtime import labels


class Referee:
    def __init__(self, api):
        self._api, self.runtime = api, None
        self.specs = {}
        """By UID, of static pods."""
        self.excused = set()
        """UIDs of pods that the test has had the node end, and IDs of containers whose replacement it asked for."""
        self.resizes = Counter()
        """By UID and container. Each allows one restart, if the container's resize policy asks for that."""
        self.unknown = set()
        """IDs of containers that were gone from the runtime when the agent last started."""
        self.fouls = []
        self.condemned = set()
        """IDs of containers that the agent has set out to stop. One may end by itself before its signal comes."""

    def _spec(self, container):
        """None if the pod is to stop."""
        uid = container.sandbox.uid
        pod = self._api.pods.get(container.config["labels"][labels.POD_NAME])
        if pod and pod["metadata"]["uid"] == uid:
            return None if "deletionTimestamp" in pod["metadata"] else pod["spec"]
        return self.specs.get(uid)

    def _runs(self, container):
        return [each for each in self.runtime.history if each.sandbox.uid == container.sandbox.uid]

    def _all_restart(self, spec, runs):
        declared = containers_of(spec)
        ended = (each for each in runs if not each.running and each.name in declared)
        return any(rule_action(declared[each.name], each.exit_code) == "RestartAllContainers" for each in ended)

    def _is_over(self, spec, runs):
        """Only sidecars are left to run."""
        last, inits = {each.name: each for each in runs}, spec.get("initContainers", ())

        def final(declared):
            run = last.get(declared["name"])
            return run and not run.running and not restarts(spec, declared, run.exit_code)

        return all(map(final, spec["containers"])) or any(
            final(each) and last[each["name"]].exit_code for each in inits
        )

    def _left_no_trace(self, spec, init):
        """It was removed by hand under an earlier agent, and nothing after it has been created in its sandbox.

        A status names no sandbox, so it may as well have run in an earlier one, and to skip it would be worse.
        """
        names = [each["name"] for each in (*spec["initContainers"], *spec["containers"])]
        later = names[names.index(init.name) + 1 :]
        shown = any(each.sandbox is init.sandbox and each.name in later for each in self.runtime.containers.values())
        return init.id in self.unknown and not shown

    def killing(self, uid, name):
        runs = [each.id for each in self.runtime.history if (each.sandbox.uid, each.name) == (uid, name)]
        self.condemned.update(runs[-1:])

    def stopping(self, container):
        spec, runs = self._spec(container), self._runs(container)
        if spec is None or container.sick or container.signalled or not container.sandbox.ready:
            return
        if {container.id, container.sandbox.uid} & self.excused:
            return
        declared = containers_of(spec).get(container.name)
        if declared and declared["image"] != container.config["image"]["user_specified_image"]:
            return
        if declared and declared.get("resizePolicy") and self.resizes[container.sandbox.uid, container.name]:
            self.resizes[container.sandbox.uid, container.name] -= 1
            return
        ended_meanwhile = [each for each in runs if each.sandbox is container.sandbox]
        if not (self._is_over(spec, runs) or self._all_restart(spec, ended_meanwhile)):
            self.fouls.append(f"stopped healthy {container.title}")

    def starting(self, container):
        earlier = [each for each in self._runs(container) if each.name == container.name]
        if any(each.running for each in earlier):
            self.fouls.append(f"started {container.title} beside its earlier run")
        if not earlier or not (spec := self._spec(container)) or self._all_restart(spec, self._runs(container)):
            return
        last, declared = earlier[-1], containers_of(spec).get(container.name)
        plain_init = declared in spec.get("initContainers", ()) and declared.get("restartPolicy") != "Always"
        if plain_init and (last.sandbox is not container.sandbox or self._left_no_trace(spec, last)):
            return
        outdated = declared and declared["image"] != last.config["image"]["user_specified_image"]
        resized = declared and declared.get("resizePolicy") and self.resizes[container.sandbox.uid, container.name]
        if last.id in self.condemned and (outdated or resized or last.sick or not last.sandbox.ready):
            return
        if declared is None or (plain_init and last.exit_code == 0 and not last.signalled):
            finished = True
        else:
            finished = not last.signalled and not restarts(spec, declared, last.exit_code)
        if finished:
            self.fouls.append(f"ran {container.title} again after it had finished")
