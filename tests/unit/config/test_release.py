import asyncio

import pytest

from kubelet_rs.agent.release import ReleaseChanged, ReleaseChoice
from kubelet_rs.apiserver.client import ApiError
from kubelet_rs.config import gates
from kubelet_rs.config.errors import ConfigError
from kubelet_rs.config.load import load_config
from kubelet_rs.generated.gates import GATE_SPECS


class Cluster:
    def __init__(self, server, node=None):
        self.server, self.node, self.down = server, node, False

    async def version(self):
        return self.server

    async def get(self, path, urgent):
        if self.down:
            raise ApiError(0, "", "connection refused")
        if self.node is None:
            raise ApiError(404, "NotFound", "not found")
        return {"status": {"nodeInfo": {"kubeletVersion": self.node}}}


@pytest.fixture
def load(tmp_path):
    return lambda *flags: load_config([f"--root-dir={tmp_path}", *flags])


@pytest.mark.parametrize(
    ("server", "node", "flags", "version"),
    [
        ({"minor": "37"}, "v1.35.7-eks-1", [], "v1.35.7-eks-1"),
        ({"minor": "36+"}, None, [], "v1.36.3"),
        ({"minor": "36"}, "", [], "v1.36.3"),
        ({"minor": "37", "emulationMinor": "35"}, None, [], "v1.35.4"),
        ({"minor": "39"}, None, [], "v1.37.2"),
        ({"minor": "34"}, "v1.33.1", [], "v1.34.3"),
        ({"minor": "37"}, "v1.35.7", ["--kubernetes-release=1.36"], "v1.36.3"),
        ({"minor": "37"}, "v1.35.7", ["--version=v1.37.2-gke.1"], "v1.37.2-gke.1"),
    ],
)
async def test_the_release_comes_from_the_flag_the_node_or_the_api_server(load, server, node, flags, version):
    choice = ReleaseChoice(load(*flags), Cluster(server, node))
    assert (await choice.at_start()).release.version == version
    assert choice.confirmed.is_set()
    assert load().release.version == version


async def test_a_release_that_is_newer_than_the_api_servers_is_refused_and_not_remembered(load):
    with pytest.raises(ConfigError, match=r"--kubernetes-release: v1.37 is newer than the API server's v1.36"):
        await ReleaseChoice(load("--kubernetes-release=v1.37"), Cluster({"minor": "36"})).at_start()
    assert load().release.minor == 34


async def test_after_a_start_with_no_api_server_the_agent_starts_again_if_the_cluster_has_another_release(load):
    cluster = Cluster({"minor": "37"}, "v1.36.1")
    cluster.down = True
    choice = ReleaseChoice(load(), cluster)
    assert (await choice.at_start()).release.minor == 34
    confirming = asyncio.create_task(choice.confirm())
    await asyncio.sleep(0)
    cluster.down = False
    with pytest.raises(ReleaseChanged):
        await confirming
    assert not choice.confirmed.is_set()
    assert load().release.version == "v1.36.1"


async def test_the_release_decides_defaults_and_locks(load):
    async def settled(minor, *flags):
        return await ReleaseChoice(load(*flags), Cluster({"minor": str(minor)})).at_start()

    old, new = await settled(34), await settled(37)
    assert (old.fail_cgroup_v1, old.memory_throttling_factor, old.gate("PodsAPI")) == (False, 0.9, False)
    assert (new.fail_cgroup_v1, new.memory_throttling_factor, new.gate("PodsAPI")) == (True, None, True)
    assert old.gate("KubeletEnsureSecretPulledImages") and new.gate("PreventStaticPodAPIReferences")
    assert not (await settled(37, "--fail-cgroupv1=false")).fail_cgroup_v1
    assert not (await settled(34, "--feature-gates=ExecProbeTimeout=false")).gate("ExecProbeTimeout")
    with pytest.raises(ConfigError, match=r"ExecProbeTimeout is locked to true in v1\.35"):
        await settled(35, "--feature-gates=ExecProbeTimeout=false")


@pytest.mark.parametrize(
    ("stable_in", "settings"),
    [
        (35, "imageMaximumGCAge: 1h"),
        (35, "cpuManagerPolicyOptions: {strict-cpu-reservation: 'true'}"),
        (36, "cpuManagerPolicyOptions: {prefer-align-cpus-by-uncorecache: 'true'}"),
        (35, "topologyManagerPolicyOptions: {max-allowable-numa-nodes: '16'}"),
    ],
)
async def test_a_first_start_judges_the_need_for_a_gate_by_the_clusters_release(load, write, stable_in, settings):
    policies = "cpuManagerPolicy: static\nreservedSystemCPUs: '0'\ntopologyManagerPolicy: best-effort\n"
    config = load("--feature-gates=AllBeta=false", f"--config={write(policies + settings)}")
    assert config.release.minor == 34
    with pytest.raises(ConfigError, match="needs the feature gate"):
        await ReleaseChoice(config, Cluster({"minor": str(stable_in - 1)})).at_start()
    assert (await ReleaseChoice(config, Cluster({"minor": str(stable_in)})).at_start()).release.minor == stable_in


def test_a_setting_that_needs_its_gate_in_every_release_is_refused_at_once(load, write):
    path = write("cpuManagerPolicy: static\ncpuManagerPolicyOptions: {distribute-cpus-across-numa: 'true'}")
    with pytest.raises(ConfigError, match=f"{path}: .*distribute-cpus-across-numa needs the feature gate"):
        load("--feature-gates=AllBeta=false", f"--config={path}")


@pytest.mark.parametrize("text", ["1.33", "1.99", "latest", "2.0"])
def test_an_unknown_release_is_refused(load, text):
    with pytest.raises(ConfigError, match=r"^--kubernetes-release: "):
        load(f"--kubernetes-release={text}")


def test_every_gate_with_a_decision_exists_and_none_that_is_refused_is_on_in_any_release():
    assert {*gates._SUPPORT, *gates.NO_EFFECT} <= GATE_SPECS.keys()
    refused = [name for name in GATE_SPECS if gates.support_of(name) == "refused"]
    assert [name for name in refused if any(spec.default for spec in GATE_SPECS[name].values())] == []


async def test_a_node_that_may_not_be_read_yet_does_not_move_to_the_api_servers_release(load):
    class Forbidding(Cluster):
        async def get(self, path, urgent):
            raise ApiError(403, "Forbidden", 'User "system:anonymous" cannot get resource "nodes"')

    choice = ReleaseChoice(load(), Forbidding({"minor": "37"}))
    assert (await choice.at_start()).release.minor == 34
    assert not choice.confirmed.is_set()
