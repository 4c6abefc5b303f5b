import asyncio
from types import SimpleNamespace

import pytest

from harness.fake_api import listing, until
from kubelet_rs.apiserver.client import ApiClient
from kubelet_rs.cgroups.host import meminfo
from kubelet_rs.config.errors import ConfigError
from kubelet_rs.config.settings import Config
from kubelet_rs.model.release import parse_release
from kubelet_rs.node import info_cache, manager
from kubelet_rs.runtime.health import RuntimeHealth

ADDRESSES = [{"type": "InternalIP", "address": "10.0.0.5"}, {"type": "Hostname", "address": "n"}]


def merged(old, patch):
    """As much of a strategic merge as a Node needs."""
    new = dict(old)
    for key, value in patch.items():
        if key == "conditions":
            value = list({each["type"]: each for each in (*old.get(key, ()), *value)}.values())
        elif key == "addresses":
            value = [each for each in value if "$patch" not in each]
        new[key] = merged(old.get(key, {}), value) if isinstance(value, dict) else value
    return {key: value for key, value in new.items() if value not in (None, [])}


class Cluster:
    """One Node and its lease, and the runtime."""

    def __init__(self):
        self.node, self.lease, self.version, self.watches = None, None, 1, []
        self.patches, self.events, self.calls = [], [], []

    def edit(self, patch):
        self.version += 1
        self.node = merged(
            merged(self.node or {}, patch), {"metadata": {"uid": "u", "resourceVersion": str(self.version)}}
        )
        for watch in self.watches:
            watch.event("MODIFIED", self.node)
        return self.node

    def handle(self, request):
        if "leases" in request.path:
            self.lease = request.json if self.lease or request.method == "POST" else None
            request.reply({"metadata": {}}) if self.lease else request.fail(404)
        elif "watch" in request.query:
            self.watches.append(request)
            self.node and request.event("ADDED", self.node)
        elif request.query:
            request.reply(listing(*filter(None, [self.node])))
        elif request.method == "POST":
            request.fail(409) if self.node else request.reply(self.edit(request.json))
        elif self.node and request.method == "PATCH":
            self.patches.append(request.json)
            request.reply(self.edit(request.json))
        else:
            request.reply(self.node) if self.node else request.fail(404)

    def condition(self, kind):
        return next((each for each in self.node["status"].get("conditions", ()) if each["type"] == kind), {})

    async def call(self, method, request=None, timeout=None):
        self.calls.append((method, request))
        return {"images": []}

    def normal(self, subject, reason, message):
        self.events.append(reason)

    warning = normal


@pytest.fixture
def cluster(api):
    cluster = Cluster()
    api.handle = cluster.handle
    return cluster


@pytest.fixture
def start(api, cluster, spawn, tmp_path, monkeypatch):
    monkeypatch.setattr(info_cache, "find_addresses", lambda *_: ADDRESSES)

    async def start(standalone=False, **settings):
        config = Config(hostname_override="n", root_dir=str(tmp_path), **settings)
        health = RuntimeHealth(SimpleNamespace())
        node = manager.Node(config, None if standalone else api.connect(), cluster, cluster, health)
        await node.start()
        release_confirmed = asyncio.Event()
        release_confirmed.set()
        spawn(node.run(release_confirmed))
        await until(lambda: node.synced.is_set() and (standalone or cluster.lease))
        return node

    return start


async def test_a_new_node_registers_ready_owns_its_lease_and_then_is_quiet(cluster, start):
    node = await start(node_labels={"pool": "a"}, node_status_update_frequency=0.01)
    assert cluster.node["metadata"]["labels"].items() >= {"pool": "a", "kubernetes.io/hostname": "n"}.items()
    assert (cluster.condition("Ready")["status"], node.uid, node.ips) == ("True", "u", ["10.0.0.5"])
    assert cluster.lease["metadata"]["ownerReferences"][0]["uid"] == "u"
    await asyncio.sleep(0.2)
    assert len(cluster.patches) <= 1
    assert cluster.events.count("NodeReady") == 1


async def test_what_others_put_on_the_node_is_kept_and_what_is_ours_is_put_right(cluster, start):
    status = {"capacity": {"example.com/dongle": "4", "hugepages-3Mi": "0"}, "conditions": [{"type": "Theirs"}]}
    cluster.edit({"metadata": {"labels": {"pool": "b", "kubernetes.io/os": "plan9"}}, "status": status})
    node = await start(node_labels={"pool": "a"})
    await until(lambda: cluster.condition("Ready"))
    assert cluster.node["metadata"]["labels"].items() >= {"pool": "b", "kubernetes.io/os": "linux"}.items()
    assert "hugepages-3Mi" not in cluster.node["status"]["capacity"]
    assert (node.allocatable()["example.com/dongle"], cluster.condition("Theirs")) == (4, {"type": "Theirs"})
    cluster.edit({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}})
    await until(lambda: cluster.condition("Ready")["status"] == "True")


async def test_pressure_readiness_devices_and_volumes_reach_the_status(cluster, start):
    node, volumes = await start(), ["csi/a"]
    node.set_pressure(["DiskPressure"])
    node.add_readiness_check(lambda: "node is shutting down")
    node.add_status_writer(lambda status: status.update(volumesInUse=[*volumes]))
    node.set_extended_resources({"example.com/gpu": 2}, {"example.com/gpu": 1}, [])
    await until(lambda: {"NodeHasDiskPressure", "NodeNotReady"} <= set(cluster.events))
    status = cluster.node["status"]
    assert (status["allocatable"]["example.com/gpu"], status["volumesInUse"]) == ("1", ["csi/a"])
    assert cluster.condition("Ready")["message"] == "node is shutting down"
    volumes.clear()
    node.set_extended_resources({}, {}, ["example.com/gpu"])
    await until(lambda: cluster.node["status"]["capacity"]["example.com/gpu"] == "0")
    assert "volumesInUse" not in cluster.node["status"]


async def test_the_pod_cidr_goes_to_the_runtime_and_a_cordon_is_an_event(cluster, start):
    await start()
    cluster.edit({"spec": {"podCIDRs": ["10.1.0.0/24", "fd00::/64"], "unschedulable": True}})
    request = {"runtime_config": {"network_config": {"pod_cidr": "10.1.0.0/24,fd00::/64"}}}
    await until(lambda: ("UpdateRuntimeConfig", request) in cluster.calls)
    assert "NodeNotSchedulable" in cluster.events


async def test_an_external_cloud_provider_owns_the_addresses(cluster, start):
    node = await start(cloud_provider="external", node_ip="10.0.0.5")
    assert cluster.node["spec"]["taints"][0]["key"] == "node.cloudprovider.kubernetes.io/uninitialized"
    theirs = [{"type": "ExternalIP", "address": "192.0.2.1"}, {"type": "InternalIP", "address": "10.9.9.9"}]
    cluster.edit({"status": {"addresses": theirs}})
    await until(lambda: node.ips == ["10.9.9.9"])
    node.set_pressure(["PIDPressure"])
    await until(lambda: cluster.condition("PIDPressure")["status"] == "True")
    assert cluster.node["status"]["addresses"] == theirs


async def test_a_node_that_waits_for_its_cloud_provider_shows_its_name_but_needs_no_certificate_yet(cluster, start):
    node, name = await start(cloud_provider="external"), {"type": "Hostname", "address": "n"}
    assert (cluster.node["status"]["addresses"], node.addresses(), node.ips) == ([name], [], ["10.0.0.5"])
    cluster.edit({"spec": {"taints": []}})
    await until(lambda: node.addresses() == [name])


@pytest.mark.parametrize(("frequency", "heartbeat"), [(4.0, 10), (25.0, 25), (60.0, 40)])
async def test_a_slow_api_server_is_given_as_long_as_under_the_go_kubelet(
    cluster, start, monkeypatch, frequency, heartbeat
):
    limits, send = {}, ApiClient._send

    async def noting(self, request, timeout, *more):
        limits[request.method, request.target.partition("?")[0].rpartition("/")[2]] = timeout
        return await send(self, request, timeout, *more)

    monkeypatch.setattr(ApiClient, "_send", noting)
    await start(node_status_update_frequency=frequency)
    await until(lambda: cluster.patches)
    assert (limits["POST", "nodes"], limits["PATCH", "status"], limits["PATCH", "n"]) == (60, heartbeat, heartbeat)


async def test_a_deleted_node_is_not_registered_again_unasked(cluster, start):
    node = await start(node_status_update_frequency=0.01)
    gone, cluster.node = cluster.node, None
    (await until(lambda: cluster.watches))[0].event("DELETED", gone)
    await until(lambda: node.uid is None)
    await asyncio.sleep(0.1)
    assert cluster.node is None


async def test_a_reboot_is_an_event_and_devices_that_nobody_remembers_are_zeroed(cluster, start):
    cluster.edit({"status": {"nodeInfo": {"bootID": "earlier"}, "capacity": {"example.com/gpu": "2"}}})
    await start()
    await until(lambda: cluster.node["status"]["capacity"]["example.com/gpu"] == "0")
    assert "Rebooted" in cluster.events


async def test_a_standalone_node_answers_from_its_own_facts(api, start):
    node = await start(standalone=True, max_pods=7)
    assert (node.allocatable()["pods"], node.uid, (await node.fresh())["metadata"]["name"]) == (7, None, "n")
    assert not api.requests


async def test_reserving_more_than_the_machine_has_stops_the_start(start):
    with pytest.raises(ConfigError, match="more cpu than the node has"):
        await start(kube_reserved={"cpu": "100000"})


async def test_a_hard_eviction_level_counts_as_reserved(start):
    memory = meminfo()["MemTotal"]
    settings = {"kube_reserved": {"memory": str(memory - 100)}, "eviction_hard": {"memory.available": "101"}}
    with pytest.raises(ConfigError, match="evictionHard: together they keep more memory than the node has"):
        await start(**settings)
    node = await start(**settings, experimental_allocatable_ignore_eviction=True)
    assert node.allocatable()["memory"] == 100


async def test_replies_that_are_not_the_api_servers_stop_neither_status_nor_lease(api, cluster, start):
    node, forged = await start(node_lease_duration_seconds=1), [({}, 200), (b"no route", 404)]

    def gateway(request):
        request.reply(*forged.pop()) if forged and request.path.endswith("/status") else cluster.handle(request)

    api.handle = gateway
    node.set_pressure(["DiskPressure"])
    await until(lambda: cluster.condition("DiskPressure")["status"] == "True")
    renewed = cluster.lease
    await until(lambda: cluster.lease != renewed)
    assert not forged and node.uid == "u"


@pytest.mark.parametrize(("release", "count"), [("1.35", 0), ("1.37", 4)])
async def test_features_that_another_kubelet_declared_do_not_stay(cluster, start, release, count):
    cluster.edit({"status": {"declaredFeatures": ["VolumeBindMountOptions"]}})
    await start(release=parse_release(release))
    await until(lambda: cluster.condition("Ready"))
    declared = cluster.node["status"].get("declaredFeatures", [])
    assert len(declared) == count and "VolumeBindMountOptions" not in declared and declared == sorted(declared)


async def test_an_extended_resource_stays_as_its_owner_wrote_it(cluster, start):
    await start()
    cluster.edit({"status": {"capacity": {"example.com/scratch": "800Gi"}}})
    await until(lambda: "example.com/scratch" in cluster.node["status"]["allocatable"])
    assert [cluster.node["status"][part]["example.com/scratch"] for part in ("capacity", "allocatable")] == [
        "800Gi"
    ] * 2


async def test_a_node_that_another_registered_keeps_its_host_name_label(cluster, start):
    cluster.edit({"metadata": {"name": "n", "labels": {"kubernetes.io/hostname": "theirs"}}, "status": {}})
    await start(register_node=False)
    await until(lambda: cluster.patches)
    assert cluster.node["metadata"]["labels"]["kubernetes.io/hostname"] == "theirs"
