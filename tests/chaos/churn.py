"""Pods of many kinds, and what each may have done by the end.

Statuses are not trusted for that. Each container writes to a ledger of its own on the node when it starts, when it is
told to stop, and when its volumes are wrong. A duplicate or a needless restart shows as one start too many.
"""

import contextlib
import http.client
import itertools
import json
import re
import threading
import time
from collections import Counter
from pathlib import Path

from blame import Blame
from kube import NODE, Api, condition, container, pod, wait_for
from machine import MANIFESTS, conditions, identities, statuses, write_static_pod
from workloads import ended, lines, sharing

LEDGERS = Path("/var/log/ledgers")
SPACE = "/api/v1/namespaces/default"
PATIENCE = 240
VOLUMES = [
    {"name": "secret", "secret": {"secretName": "shared"}},
    {"name": "config", "configMap": {"name": "shared"}},
    {"name": "memory", "emptyDir": {"medium": "Memory"}},
    {"name": "disk", "emptyDir": {}},
]
MOUNTS = [{"name": volume["name"], "mountPath": f"/{volume['name']}"} for volume in VOLUMES] + [
    {"name": "config", "mountPath": "/etc/key", "subPath": "key"},
    {"name": "disk", "mountPath": "/part", "subPath": "part"},
]
FILL = "echo x | tee /memory/x /disk/x /part/x"
INTACT = "cat /memory/x /disk/x /part/x /disk/part/x /secret/key /config/key /etc/key"
KILLED_AT_START = "failed to start containerd task"
ONCE, CUT_SHORT = "start", "(start( term)?)?"


class FaultError(Exception):
    pass


class Cluster:
    """The API server, asked until it answers."""

    def __init__(self):
        self._api, self.faults = Api(), []

    def call(self, method, path, body=None):
        """None for what is not there, or is there already."""

        def answer():
            with contextlib.suppress(OSError, http.client.HTTPException), self._api.open(method, path, body) as reply:
                data = json.load(reply)
                assert reply.status not in (400, 422), data
                return [data] if reply.status < 300 else [None] if reply.status in (404, 409) else None
            return None

        return wait_for(answer, f"{method} {path}", PATIENCE, every=0.5)[0]

    def pod(self, name):
        return self.call("GET", f"{SPACE}/pods/{name}")

    def pods(self):
        return [f"pod {item['metadata']['name']}" for item in self.call("GET", f"{SPACE}/pods")["items"]]

    def create(self, item):
        self.call("POST", f"{SPACE}/pods", sharing(LEDGERS, item))

    def delete(self, name, grace=30):
        self.call("DELETE", f"{SPACE}/pods/{name}?gracePeriodSeconds={grace}")

    def until(self, name, check, what):
        try:
            return wait_for(lambda: check(item := self.pod(name)) and [item], what, PATIENCE, every=0.4)[0]
        except TimeoutError:
            raise FaultError(f"{name} is never {what}: {(self.pod(name) or {}).get('status')}") from None


def recorded(pod_name, name, work="true", *, stays=True, **fields):
    """A container that keeps a ledger. One that `stays` runs until it is told to stop."""
    script = f"""L=/shared/{pod_name}.{name}; trap 'echo term >>$L; exit' TERM; echo start >>$L
        {work} || echo broken >>$L"""
    return container(script + "; sleep 86400 & wait" * stays, name, **fields)


def application(name, **fields):
    init = recorded(name, "init", FILL, stays=False, volumeMounts=[*MOUNTS])
    main = recorded(name, "main", f"{INTACT} && httpd -p 80 -h /config", volumeMounts=[*MOUNTS], **fields)
    return pod(name, main, initContainers=[init, recorded(name, "side", restartPolicy="Always")], volumes=[*VOLUMES])


def ledger(name):
    return " ".join(lines(LEDGERS / name))


def _less_starts(story, most):
    """The ledger without up to so many runs that were killed with no signal to stop."""
    words = story.split()
    killed = [at for at, word in enumerate(words) if word == "start" and words[at + 1 : at + 2] != ["term"]]
    for count in range(1, most + 1):
        for left_out in itertools.combinations(killed, count):
            yield " ".join(word for at, word in enumerate(words) if at not in left_out)


class Churn:
    def __init__(self, cluster):
        self.cluster, self.over = cluster, threading.Event()
        self.lives, self.excused = Counter(), Counter()
        self._allowed = {}
        LEDGERS.mkdir()
        cluster.call("POST", f"{SPACE}/secrets", {"metadata": {"name": "shared"}, "stringData": {"key": "value"}})
        cluster.call("POST", f"{SPACE}/configmaps", {"metadata": {"name": "shared"}, "data": {"key": "value"}})

    def allow(self, name, **patterns):
        """What each container's ledger may read when all is over."""
        self._allowed |= {f"{name}.{each}": pattern for each, pattern in patterns.items()}

    def audit(self):
        blame, faults = Blame(), []
        for name, pattern in self._allowed.items():
            if re.fullmatch(pattern, story := ledger(name)):
                continue
            if any(re.fullmatch(pattern, each) for each in _less_starts(story, len(blame.starts(name)))):
                self.excused["container killed as it started"] += 1
            elif name.startswith("retried") and 2 < len(story.split()) == story.count("start") <= 2 + blame.lost_ends(
                name
            ):
                self.excused["exit code lost"] += 1
            else:
                faults.append(f"{name} did '{story}', not '{pattern}'")
        return faults

    def _expect_running(self, name, *containers):
        for each in containers:
            self.cluster.until(name, lambda _, each=each: ledger(f"{name}.{each}"), f"running {each}")
            if "term" in (story := ledger(f"{name}.{each}")):
                raise FaultError(f"{name}.{each} did '{story}' before anyone deleted it")

    def _delete(self, name, grace=30):
        self.cluster.delete(name, grace)
        self.cluster.until(name, lambda item: item is None, "gone")

    def run(self, dice, lane):
        kinds = [self.service, self.forced, self.hasty, self.job, self.retried_job, self.static]
        for number in itertools.count():
            if self.over.is_set():
                return
            if not number % len(kinds):
                dice.shuffle(kinds)
            kind = kinds[number % len(kinds)]
            name = f"{kind.__name__.replace('_', '-')}-{lane}-{number}"
            try:
                kind(name, dice.uniform(0, 3))
            except FaultError as fault:
                self.cluster.faults.append(str(fault))
                self.cluster.delete(name)
            self.lives[kind.__name__] += 1

    # The kinds. Each takes a name and some seconds to linger.

    def service(self, name, linger, grace=30):
        stop = "start term" if grace else "start( term)?"
        self.allow(name, init=ONCE, side=stop, main=stop)
        self.cluster.create(application(name))
        self.cluster.until(name, condition, "ready")
        time.sleep(linger)
        self._expect_running(name, "side", "main")
        self._delete(name, grace)

    def forced(self, name, linger):
        self.service(name, linger, grace=0)

    def hasty(self, name, linger):
        """Deleted at some point of its start."""
        self.allow(name, init=CUT_SHORT, side=CUT_SHORT, main=CUT_SHORT)
        self.cluster.create(application(name))
        time.sleep(linger)
        self._delete(name, 0 if linger % 1 < 0.5 else 5)

    def job(self, name, linger):
        code = 3 if linger % 1 < 0.5 else 0
        self.allow(name, init=ONCE, main=ONCE)
        init, main = recorded(name, "init", stays=False), recorded(name, "main", f"sleep {linger:.1f}; exit {code}")
        self.cluster.create(pod(name, main, initContainers=[init], restartPolicy="Never"))
        self._expect_end(name, code)

    def retried_job(self, name, linger):
        self.allow(name, main="start start")
        main = recorded(name, "main", f"sleep {linger / 3:.1f}; [ $(grep -c start $L) -gt 1 ]; exit $?")
        self.cluster.create(pod(name, main, restartPolicy="OnFailure"))
        self._expect_end(name, 0)

    def _expect_end(self, name, code):
        item = self.cluster.until(name, ended, "finished")
        end = statuses(item)["main"]["state"].get("terminated", {})
        failed = [each for each, entry in statuses(item).items() if KILLED_AT_START in str(entry["state"])]
        if failed and Blame().starts(f"{name}.{failed[0]}"):  # it may have run, so under Never it must not run again
            self.allow(name, init="(start)?", main="(start)?")
            self.excused["job failed as it started"] += 1
        elif (end.get("exitCode"), end.get("reason")) == (255, "Unknown") and Blame().lost_ends(f"{name}.main"):
            self.excused["exit code lost"] += 1
        elif (item["status"]["phase"], end.get("exitCode")) != ("Failed" if code else "Succeeded", code):
            raise FaultError(f"{name} should have ended with {code}: {item['status']}")
        self._delete(name)

    def static(self, name, linger):
        """Its manifest is changed once. The two versions share a ledger, so they must run in turn."""
        self.allow(name, main="start term start term")
        with contextlib.ExitStack() as manifest:
            for version in (1, 2):
                item = sharing(LEDGERS, pod(name, recorded(name, "main", f"echo {version}")))
                mirror = write_static_pod(manifest, "default", item)
                self.cluster.until(
                    mirror,
                    lambda found, n=version: (
                        condition(found) and re.search("term " * (n - 1) + "start", ledger(f"{name}.main"))
                    ),
                    f"running version {version}",
                )
                time.sleep(linger / 2)
        self.cluster.until(mirror, lambda item: item is None, "gone")

    @contextlib.contextmanager
    def witnesses(self):
        """Pods that live through it all. One failed probe would restart them, or make them unready."""
        checks = {
            "exec": {"exec": {"command": ["sh", "-c", INTACT]}},
            "http": {"httpGet": {"port": 80, "path": "/key"}},
        }
        for kind, check in checks.items():
            probe = check | {"periodSeconds": 2, "timeoutSeconds": 60, "failureThreshold": 1}
            probes = {"startupProbe": probe | {"failureThreshold": 60}, "livenessProbe": probe, "readinessProbe": probe}
            self.cluster.create(application(f"witness-{kind}", **probes))
            self.allow(f"witness-{kind}", init=ONCE, side="start term", main="start term")
        self.allow("witness", main="start term")
        write_static_pod(
            contextlib.ExitStack(), "default", sharing(LEDGERS, pod("witness", recorded("witness", "main")))
        )
        names = [*(f"witness-{kind}" for kind in checks), f"witness-{NODE}"]

        def look(name):
            item = self.cluster.until(name, condition, "ready")
            return item["metadata"]["uid"], item["status"]["podIP"], identities(item), conditions(item)["Ready"]

        before = {name: look(name) for name in names}
        yield
        for name in names:
            if (after := look(name)) != before[name]:
                self.cluster.faults.append(f"{name} changed from {before[name]} to {after}")
        (MANIFESTS / "witness.yaml").unlink()
        for kind in checks:
            self.cluster.delete(f"witness-{kind}")
