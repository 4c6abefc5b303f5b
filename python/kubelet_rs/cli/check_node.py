"""The checks of the node itself. They only read."""

import importlib
import os
import pkgutil
import platform
import time
from collections.abc import Iterator, Mapping

import kubelet_rs
from kubelet_rs._native import VERSION
from kubelet_rs.apiserver.client import ApiClient, ApiError
from kubelet_rs.apiserver.paths import ApiPath
from kubelet_rs.certs.existing import existing_client
from kubelet_rs.certs.pem import first_certificate
from kubelet_rs.certs.store import read_pair
from kubelet_rs.cgroups.errors import CgroupError
from kubelet_rs.cgroups.host import read_text
from kubelet_rs.cgroups.manager import Cgroups
from kubelet_rs.cli.findings import Finding
from kubelet_rs.config.errors import ConfigError
from kubelet_rs.config.kubeconfig import Pem
from kubelet_rs.config.settings import Config
from kubelet_rs.generated.core import Node
from kubelet_rs.images.provider_config import load_providers
from kubelet_rs.model.views import NodeView
from kubelet_rs.node.host import check_swap, set_tunables
from kubelet_rs.resources.policies import choose_policies
from kubelet_rs.runtime.records import Listing
from kubelet_rs.support.clock import format_time

_SOON = 7 * 86400


def check_install() -> list[Finding]:
    """Loads every module, and so every library, that the agent may need."""
    names = (module.name for module in pkgutil.walk_packages(kubelet_rs.__path__, "kubelet_rs."))
    for name in (*names, "uvloop"):
        try:
            if name != "kubelet_rs.__main__":
                importlib.import_module(name)
        except Exception as error:
            text = f"cannot load {name}: {type(error).__name__}: {error}"
            return [Finding("unsafe", "host", "install", text, "Install kubelet-rs again, on this machine.")]
    return [Finding("ok", "host", "install", f"kubelet-rs {VERSION}, on Python {platform.python_version()}")]


def check_host(config: Config) -> Iterator[Finding]:
    try:
        check_swap(config)
    except ConfigError as error:
        yield Finding("unsafe", "host", "swap", str(error), "Run swapoff -a, or set failSwapOn: false.")
    try:
        if config.protect_kernel_defaults:  # it then changes nothing
            set_tunables(config)
    except ConfigError as error:
        yield Finding("unsafe", "host", "kernel", str(error), "Set these with sysctl.")
    try:
        if config.resolv_conf:
            read_text(config.resolv_conf)
    except OSError as error:
        text = f"{config.resolv_conf}: {error.strerror}; no new pod could start"
        yield Finding("unsafe", "host", "resolvConf", text, "Point resolvConf at the node's resolver file.")
    try:
        if config.image_credential_provider_config:
            load_providers(config.image_credential_provider_config, config.image_credential_provider_bin_dir)
        if config.tls_cert_file:
            read_pair(Pem(config.tls_cert_file), Pem(config.tls_private_key_file))
        if config.authentication_x509_client_ca_file:
            read_text(config.authentication_x509_client_ca_file)
    except (ConfigError, OSError) as error:
        yield Finding("unsafe", "credentials", "files", str(error), "Put the file right, or name another.")


async def check_credentials(config: Config, findings: list[Finding]) -> ApiClient | None:
    """A client, if the API server knows this node by its credentials."""

    def note(problem: str, remedy: str) -> None:
        if config.bootstrap_kubeconfig and os.path.exists(config.bootstrap_kubeconfig):
            remedy = "The node would ask for a certificate with its bootstrap credentials; see that they are valid."
        findings.append(Finding("unsafe", "credentials", config.kubeconfig, problem, remedy))

    try:
        client, pair = existing_client(config)
    except ConfigError as error:
        note(str(error), "Put the kubeconfig right.")
        return None
    if pair and (expiry := first_certificate(pair).not_after) < time.time():
        note(f"the client certificate expired at {format_time(expiry)}", "Issue a new one, or join the node again.")
        return None
    if pair and not config.rotate_certificates and expiry < time.time() + _SOON:
        text = f"the client certificate expires at {format_time(expiry)}"
        findings.append(Finding("warning", "credentials", config.kubeconfig, text, "Set rotateCertificates: true."))
    try:
        await client.get(ApiPath(Node, config.node_name), timeout=10, whole=False)
    except ApiError as error:
        if error.status != 404:
            remedy = "The credentials must be this node's: see --hostname-override." if error.status else ""
            note(
                f"cannot read the Node {config.node_name}: {error}",
                remedy or "Check again once the API server answers.",
            )
            return None
        text = f"there is no Node {config.node_name} yet"
        findings.append(
            Finding("warning", "credentials", "node", text, "If the node has joined, see --hostname-override.")
        )
    findings.append(Finding("ok", "credentials", config.kubeconfig, f"accepted for the node {config.node_name}"))
    return client


async def check_policies(config: Config, node: NodeView) -> list[Finding]:
    try:
        await choose_policies(config, node)
    except ConfigError as error:
        return [Finding("unsafe", "host", "placement", str(error), "Correct it; the agent would exit.")]
    return []


async def check_cgroups(config: Config, cgroups: Cgroups, running: Mapping[str, Listing]) -> list[Finding]:
    try:
        cgroups.check()
        present = await cgroups.list_pods()
    except CgroupError as error:
        return [Finding("unsafe", "cgroups", "hierarchy", str(error), "Mount or create it, or change the setting.")]
    if config.cgroups_per_qos and (lost := [uid for uid, each in running.items() if each.ready and uid not in present]):
        text = f"{len(lost)} running pods have no cgroup under {cgroups.names.path(cgroups.names.pods)}"
        return [
            Finding("unsafe", "cgroups", "layout", text, "Use the cgroupDriver and cgroupRoot that they started with.")
        ]
    version = 2 if cgroups.host.hierarchy.v2 else 1
    return [Finding("ok", "cgroups", "hierarchy", f"cgroup v{version}, with the {cgroups.driver} driver")]
