"""How the running kubelet's release, the API server's and this build's go together. It only reads."""

import contextlib
from collections.abc import Iterator

from kubelet_rs.agent.release import node_release
from kubelet_rs.apiserver.client import ApiClient, ApiError
from kubelet_rs.apiserver.version import server_release
from kubelet_rs.cli.findings import Finding
from kubelet_rs.config.settings import Config
from kubelet_rs.config.validate import check_settled_gates
from kubelet_rs.model.release import NEWEST, OLDEST, Release

_MAX_SKEW = 3


def compare_releases(ours: Release, kubelet: Release | None, server: Release | None) -> Iterator[Finding]:
    if kubelet and kubelet.minor > ours.minor:
        text = f"the kubelet is {kubelet.version}, and kubelet-rs would go back to {ours.name}, without newer features"
        remedy = "Leave out --kubernetes-release." if kubelet.is_known else "Use a newer kubelet-rs."
        yield Finding("unsafe", "release", "kubelet", text, remedy)
    elif kubelet and kubelet.minor < ours.minor:
        text = f"the kubelet is {kubelet.version}, and kubelet-rs would stand in for {ours.name}"
        if kubelet.is_known:
            yield Finding("warning", "release", "kubelet", text, "A roll-back is then a downgrade of the kubelet.")
        else:
            yield Finding("unsafe", "release", "kubelet", text, f"Upgrade the kubelet to {OLDEST.name} first.")
    if server and ours.minor > server.minor:
        text = f"it is {server.name}, and kubelet-rs would stand in for the newer {ours.name}"
        yield Finding("unsafe", "release", "API server", text, "Upgrade the control plane first.")
    elif server and server.minor - ours.minor > _MAX_SKEW:
        text = f"it is {server.name}, more than {_MAX_SKEW} releases ahead of {ours.name}"
        yield Finding("unsafe", "release", "API server", text, "Choose a newer release with --kubernetes-release.")
    elif server and server.minor > NEWEST.minor:
        text = f"it is {server.name}; a pod with a field that {NEWEST.name} lacks would stay Pending"
        yield Finding("warning", "release", "API server", text, "Use a newer kubelet-rs, if there is one.")
    elif server and server.minor > ours.minor:
        text = f"it is {server.name}, and the node would stay at {ours.name}"
        yield Finding("warning", "release", "API server", text, f"To upgrade: --kubernetes-release={server.name}.")


async def check_releases(config: Config, client: ApiClient | None, findings: list[Finding]) -> Config:
    """The settings under the release that the agent would take. Raises ConfigError."""
    kubelet = server = None
    if client:
        with contextlib.suppress(ApiError):  # the check of the credentials has had its say
            kubelet, server = await node_release(client, config.node_name), await server_release(client)
    if not config.kubernetes_release:
        config = config.for_release((kubelet or server or config.release).or_nearest_known())
    check_settled_gates(config)
    found = list(compare_releases(config.release, kubelet, server))
    findings += found or [Finding("ok", "release", "kubelet-rs", f"would stand in for {config.release.version}")]
    return config
