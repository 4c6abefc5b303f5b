"""CRI's PodSandboxConfig and ContainerConfig, put together from their parts. Pure; the functions raise ValueError."""

from collections.abc import Mapping, Sequence
from typing import cast

from kubelet_rs.config.settings import Config
from kubelet_rs.generated import cri
from kubelet_rs.generated.core import Container, Pod
from kubelet_rs.model.expansion import expand_all
from kubelet_rs.model.pods import is_sidecar
from kubelet_rs.pods.admission.predicates import dotted, host_namespace
from kubelet_rs.pods.cri_config.dns import host_name
from kubelet_rs.runtime import labels

_NAMESPACED = ("user.", "net.", "kernel.domainname", "kernel.msg", "kernel.sem", "kernel.shm", "fs.mqueue.")


def _port_mappings(pod: Pod) -> list[cri.PortMapping]:
    sidecars = filter(is_sidecar, pod["spec"].get("initContainers", ()))
    ports = [port for container in pod["spec"]["containers"] for port in container.get("ports", ())]
    ports += [port for container in sidecars for port in container.get("ports", ()) if port.get("hostPort")]
    return [
        {
            "protocol": port.get("protocol", "TCP"),
            "container_port": port["containerPort"],
            "host_port": port.get("hostPort", 0),
            "host_ip": port.get("hostIP", ""),
        }
        for port in ports
    ]


def _sysctls(pod: Pod, config: Config) -> dict[str, str]:
    spec = pod["spec"]
    for_all = {dotted(name): value for name, value in (config.pod_sysctls | config.default_pod_sysctls).items()}
    own = {dotted(each["name"]): each["value"] for each in spec.get("securityContext", {}).get("sysctls", ())}
    settable = (name for name in for_all if name.startswith(_NAMESPACED) and not host_namespace(spec, name))
    return {name: for_all[name] for name in settable} | own


def sandbox_config(
    pod: Pod, config: Config, attempt: int, dns: cri.DNSConfig, linux: cri.LinuxPodSandboxConfig
) -> cri.PodSandboxConfig:
    meta = pod["metadata"]
    return {
        "metadata": {"name": meta["name"], "namespace": meta["namespace"], "uid": meta["uid"], "attempt": attempt},
        "hostname": "" if pod["spec"].get("hostNetwork") else host_name(pod, config.cluster_domain),
        "log_directory": config.paths.log_directory(pod),
        "dns_config": dns,
        "port_mappings": _port_mappings(pod),
        "labels": meta.get("labels", {}) | labels.pod_labels(pod),
        "annotations": meta.get("annotations", {}),
        "linux": linux | {"sysctls": _sysctls(pod, config)},
    }


def _words(words: Sequence[str], variables: Mapping[str, str]) -> list[str]:
    """The codec takes bytes in place of a string, too."""
    return cast(list[str], [_raw(word) for word in expand_all(words, variables)])


def _raw(text: str) -> str | bytes:
    """A Secret's value need not be text, and reaches the container as the bytes that it is."""
    return text if text.isascii() else text.encode(errors="surrogateescape")


def _envs(variables: dict[str, str]) -> list[cri.KeyValue]:
    """The codec takes a dict for this list, which would be ten times as large. Hundreds may wait for their turn."""
    is_text = all(map(str.isascii, variables.values()))
    return cast(list[cri.KeyValue], variables if is_text else {key: _raw(value) for key, value in variables.items()})


def container_config(
    pod: Pod, container: Container, restart_count: int, variables: dict[str, str]
) -> cri.ContainerConfig:
    name = container["name"]
    return {
        "metadata": {"name": name, "attempt": restart_count},
        "command": _words(container.get("command", ()), variables),
        "args": _words(container.get("args", ()), variables),
        "working_dir": container.get("workingDir", ""),
        "envs": _envs(variables),
        "labels": labels.pod_labels(pod) | {labels.CONTAINER_NAME: name},
        "annotations": labels.container_annotations(pod, container, restart_count),
        "log_path": f"{name}/{restart_count}.log",
        "stdin": container.get("stdin", False),
        "stdin_once": container.get("stdinOnce", False),
        "tty": container.get("tty", False),
    }
