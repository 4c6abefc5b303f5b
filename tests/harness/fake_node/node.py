"""The agent's pod core, put together as agent/assembly.py does, and the controls of a test."""

import asyncio
import copy
import math
import random

import pytest

from harness.fake_node.apiserver import FakeApiServer
from harness.fake_node.clock import Process, VirtualLoop, check_alive, trace
from harness.fake_node.referee import Referee
from harness.fake_node.runtime import FakeRuntime
from harness.pod_rules import containers_of, entries
from kubelet_rs.cgroups.host import Hierarchy, Host
from kubelet_rs.cgroups.manager import Cgroups
from kubelet_rs.config.settings import Config
from kubelet_rs.images.manager import Images
from kubelet_rs.logs.rotation import LogRotator
from kubelet_rs.model.paths import Paths
from kubelet_rs.model.release import NEWEST
from kubelet_rs.model.views import Ending, MountedVolume
from kubelet_rs.pods.admission.manager import Admission
from kubelet_rs.pods.cri_config.env import Environments
from kubelet_rs.pods.explain.render import ProbeNotes, explain
from kubelet_rs.pods.index import Index
from kubelet_rs.pods.wiring import build_pod_manager
from kubelet_rs.probes.manager import Probes
from kubelet_rs.runtime import cri as cri_module
from kubelet_rs.runtime.health import RuntimeHealth
from kubelet_rs.sources.api import follow_api
from kubelet_rs.sources.defaults import fill_defaults
from kubelet_rs.sources.manifests import Manifest
from kubelet_rs.sources.sink import API, FILE
from kubelet_rs.support import logging
from kubelet_rs.volumes.manager import Outcome, used_volumes

PROBE = {"exec": {"command": ["check"]}, "periodSeconds": 2, "failureThreshold": 2}


def container(name="main", script="polite", **fields):
    return {"name": name, "image": "app:1", "command": script.split(), **copy.deepcopy(fields)}


def pod(name, *containers, **spec):
    spec = {"containers": list(containers) or [container()], "terminationGracePeriodSeconds": 5, **spec}
    fill_defaults(spec, "node", from_file=False)
    return {"metadata": {"name": name}, "spec": spec}


class _Machine:
    """The NodeView, and stand-ins for the cgroup tree, the volumes and the resource managers. It outlives the agent."""

    boot_id = "first"

    name, uid, ips = "node", "node-uid", ("192.0.2.1",)

    def __init__(self, root, cpu):
        self._root, self.room = root, {"cpu": cpu * 1000, "memory": 8 << 30, "pods": 110}
        self.raw_volumes = set()
        self.labels, self.cgroups, self.mounted, self.broken_volumes = {}, {}, set(), set()

    def current(self):
        return {"metadata": {"name": self.name, "labels": self.labels}, "spec": {}}

    async def fresh(self):
        return self.current()

    def capacity(self):
        return self.room

    allocatable = capacity

    def exists(self, name):
        return name in self.cgroups

    def lifting(self, name, limits, own_burst):
        return limits

    def would_squeeze(self, name, limit):
        return 0

    def ensure(self, name, limits):
        self.cgroups[name] = limits

    def remove(self, name):
        self.cgroups.pop(name, None)

    def children(self, parent):
        return [name[-1] for name in self.cgroups if name[:-1] == parent]

    async def set_up(self, pod, mounted, *, resumed):
        await asyncio.sleep(0.01)
        check_alive()
        self.mounted.add(pod["metadata"]["uid"])
        names = {each["name"] for each in used_volumes(pod)}
        raw, broken = self.raw_volumes, names & self.broken_volumes
        ready = {name: MountedVolume(str(self._root), "fake", block=name in raw) for name in names - broken}
        return Outcome(ready, dict.fromkeys(broken, "it is broken"), math.inf, raw=raw)

    async def tear_down(self, uid):
        await asyncio.sleep(0.01)
        check_alive()
        self.mounted.discard(uid)

    async def _nothing_later(self, *arguments, **options):
        return None

    def _nothing(self, *arguments):
        return None

    admit = amend = await_plugins = prepare = unprepare = _nothing_later
    amend_limits = release = resize_obstacle = user_namespace = _nothing

    async def device_variables(self, pod, container):
        return {}

    def device_health(self, pod):
        return {}

    def supplemental_groups(self, pod):
        return []


class FakeNode:
    def __init__(self, root, monkeypatch, *, seed=0, cpu=4, release=NEWEST, **settings):
        self.chance = random.Random(seed)
        monkeypatch.setattr(random, "random", self.chance.random)
        monkeypatch.setattr(random, "uniform", self.chance.uniform)
        self.loop, self.api, self.machine = VirtualLoop(monkeypatch), FakeApiServer(self.chance), _Machine(root, cpu)
        self.referee = Referee(self.api)
        self.runtime = self.referee.runtime = FakeRuntime(self.loop, self.chance, self.referee)
        usual = {"hostname_override": "node", "resolv_conf": "", "cluster_dns": ("10.96.0.10",)}
        self.config = Config(**usual | settings).for_release(release)
        vars(self.config)["paths"] = Paths(f"{root}/kubelet", f"{root}/logs", f"{root}/links")
        self.events, self.crashes, self.manifests = [], [], {}
        self.manager = self.index = self.admission = self._agent = None
        monkeypatch.setattr(cri_module, "Channel", lambda endpoint: self.runtime)
        monkeypatch.setattr(logging.Logger, "exception", self._note_crash)
        monkeypatch.setattr(logging.Logger, "_emit", lambda *_: None)
        self.start()

    def _note_crash(self, message, error, **_):
        try:
            check_alive()
        except asyncio.CancelledError:
            return
        self.crashes.append(error)

    # The agent.

    def normal(self, subject, reason, message, annotations=None):
        trace("event", subject.name, reason, message)
        if reason == "Killing":
            self.referee.killing(subject.uid, subject.field_path.partition("{")[2].rstrip("}"))
        self.events.append((subject.name, reason, message))

    warning = normal

    async def _run_agent(self):
        config, machine, index, cri = self.config, self.machine, Index(), cri_module.Cri("fake")
        health, synced = RuntimeHealth(cri), asyncio.Event()
        await health.connect()
        synced.set()
        cgroups = Cgroups(config, "cgroupfs", machine, index, Host(Hierarchy(False, {}, ())))
        cgroups._tree = machine
        probes = Probes(cri, ProbeNotes(index, self), index.wake, version=config.release.version)
        environments, admission = (
            Environments(self.api, None, machine),
            Admission(config, machine, health, machine, self),
        )
        manager = build_pod_manager(
            config=config,
            index=index,
            sources=[API, FILE],
            recorder=self,
            node=machine,
            node_synced=synced,
            client=self.api,
            objects=None,
            tokens=None,
            cri=cri,
            health=health,
            cgroups=cgroups,
            images=Images(config, cri, self, None, None, None),
            volumes=machine,
            resources=machine,
            probes=probes,
            logs=LogRotator(config, cri),
            environments=environments,
            admission=admission,
        )
        await manager.start()
        self.manager, self.index, self.admission = manager, index, admission
        api = follow_api(self.api, "node", manager)
        await asyncio.gather(manager.run(), health.run(), probes.run(), environments.run(), api, self._read_manifests())

    async def _read_manifests(self):
        delivered = None
        while True:
            if delivered != self.manifests:
                delivered = dict(self.manifests)
                await self.manager.replace(FILE, [each.pod(FILE, each.digest) for each in delivered.values()])
            await asyncio.sleep(0.5)

    def start(self):
        trace("the agent starts")
        self.referee.unknown = {each.id for each in self.runtime.history} - self.runtime.containers.keys()
        self._agent = Process(self.loop, self._run_agent())

    def kill(self):
        trace("the agent is killed")
        self._agent.kill()

    def restart(self, down_for=0.5):
        """As by SIGKILL."""
        if self._agent.alive:
            self.kill()
            self.loop.call_later(down_for, self.start)

    def reboot(self, down_for=2):
        trace("the machine reboots")
        self.restart(down_for)
        self.runtime.reboot()
        self.machine.boot_id += "+"
        self.machine.cgroups.clear()
        self.machine.mounted.clear()

    def restart_after_steps(self, count, down_for=0.5):
        """At whatever await each of the agent's tasks has come to by then."""
        self.loop.after_steps(count, lambda: self.restart(down_for))

    def close(self):
        self.loop.forget_steps()
        self.advance(1)
        self.kill()
        self.advance(1)
        self.loop.close()

    # What a user does and sees.

    def advance(self, seconds):
        self.loop.advance(seconds)
        if self._agent.alive and self._agent.main.done():
            self._agent.main.result()

    def add(self, item):
        trace("added", item)
        return self.api.create(item)["metadata"]["uid"]

    def write_manifest(self, item):
        """Returns the static pod's UID."""
        name = item["metadata"]["name"]
        self.remove_manifest(name)
        manifest = Manifest(name, {"metadata": {"name": name, "namespace": "default"}, "spec": item["spec"]})
        self.manifests[name], self.referee.specs[manifest.digest] = manifest, item["spec"]
        return manifest.digest

    def remove_manifest(self, name):
        if old := self.manifests.pop(name, None):
            del self.referee.specs[old.digest]

    def resize(self, name, container="main", **requests):
        self.referee.resizes[self.api.pods[name]["metadata"]["uid"], container] += 1
        self.api.edit(name, lambda spec: containers_of(spec)[container]["resources"]["requests"].update(requests))

    def evict(self, name):
        if self._agent.alive and self.index and (worker := self.index.named("default", name)) and worker.active:
            self.referee.excused.add(worker.uid)
            worker.end(Ending("Evicted", "The node was low on resource: memory.", grace=3))

    def running(self, name, container=None):
        return self.runtime.running(self.api.pods[name]["metadata"]["uid"], container)

    def status(self, name):
        return self.api.pods[name]["status"]

    def entry(self, name, container="main"):
        return entries(self.status(name))[container]

    def conditions(self, name):
        return {each["type"]: each for each in self.status(name)["conditions"]}

    def reasons(self, name):
        return [reason for subject, reason, _ in self.events if subject == name]

    def explain(self, name):
        return explain(self.index.named("default", name))

    def assert_no_faults(self):
        if self.crashes:
            raise self.crashes[0]
        assert not self.referee.fouls, self.referee.fouls
        assert not self.api.refusals, self.api.refusals


@pytest.fixture
def make_node(tmp_path, monkeypatch):
    """Takes the arguments of FakeNode. The node is judged when the test ends."""
    made = []

    def make(**arguments):
        made.append(FakeNode(tmp_path, monkeypatch, **arguments))
        return made[-1]

    yield make
    for each in made:
        each.close()
        each.assert_no_faults()


@pytest.fixture
def node(make_node):
    return make_node()
