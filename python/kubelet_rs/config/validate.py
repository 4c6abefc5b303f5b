"""Checks on the settings as a whole, before anything is started."""

import ipaddress
import re
import typing
from collections.abc import Callable, Iterator
from typing import Any

from kubelet_rs.config import kinds
from kubelet_rs.config.ciphers import openssl_ciphers
from kubelet_rs.config.files import Warn
from kubelet_rs.config.gates import spec_in, support_of, why_ignored
from kubelet_rs.config.policy_options import beta_options, cpu_options, topology_options
from kubelet_rs.config.rows import NO_LIMIT, Setting
from kubelet_rs.config.settings import SETTINGS, Config, SettingError
from kubelet_rs.config.thresholds import parse_thresholds
from kubelet_rs.generated.core import Taint
from kubelet_rs.generated.gates import GATE_SPECS, VERSIONS, GateName
from kubelet_rs.model.api import Json
from kubelet_rs.model.cpu_lists import cpu_list
from kubelet_rs.model.io_limits import parse_io_limits
from kubelet_rs.model.quantity import units
from kubelet_rs.model.release import NEWEST

_NAME = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_DOMAIN = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*"
_OWN_LABELS = {
    *(f"{prefix}kubernetes.io/{name}" for prefix in ("", "beta.") for name in ("arch", "os")),
    *(
        f"{prefix}.kubernetes.io/{name}"
        for prefix in ("topology", "failure-domain.beta")
        for name in ("region", "zone")
    ),
    "kubernetes.io/hostname",
    "beta.kubernetes.io/instance-type",
}
_NEEDS_GATE: dict[str, GateName] = {
    "default_pod_sysctls": "DefaultPodSysctls",
    "image_maximum_gc_age": "ImageMaximumGCAge",
    "logging_format": "LoggingBetaOptions",
    "logging_options_json_split_stream": "LoggingAlphaOptions",
    "logging_options_text_split_stream": "LoggingAlphaOptions",
    "server_tls_bootstrap": "RotateKubeletServerCertificate",
    "shutdown_grace_period": "GracefulNodeShutdown",
    "shutdown_grace_period_by_pod_priority": "GracefulNodeShutdownBasedOnPodPriority",
}


def validate(config: Config, warn: Warn) -> None:
    """Raises SettingError for the first fault; warns of settings that have no effect."""
    _check_gates(config, warn)
    for name, setting in SETTINGS.items():
        value = getattr(config, name)
        if value in (setting.default, None):
            continue
        try:
            _check_row(setting, value)
            if name in _FORMS:
                _FORMS[name](value)
        except ValueError as error:
            raise SettingError(name, setting.cause_of(error)) from None
        if setting.support == "ignored":
            warn("A setting has no effect here", setting=setting.label, reason=setting.help)
    # The release may not be settled yet, and the newest needs the fewest gates.
    _check_needed_gates(config.for_release(NEWEST))
    for name, cause in _conflicts(config):
        raise SettingError(name, cause)
    if config.bootstrap_kubeconfig and not config.kubeconfig:
        warn("A setting has no effect here", setting="--bootstrap-kubeconfig", reason="There is no --kubeconfig.")
    parse_thresholds(config)
    cpu_options(config)
    if config.topology_manager_policy != "none":
        topology_options(config)


def _check_gates(config: Config, warn: Warn) -> None:
    """The release may not be settled yet, so only a value that no release takes is refused as locked."""
    for name, value in config.feature_gates.items():
        if name not in GATE_SPECS:
            warn("Ignoring an unknown feature gate", gate=name)
        elif all((spec := spec_in(name, minor)).locked and spec.default != value for minor in VERSIONS):
            raise SettingError("feature_gates", f"{name} is locked to {str(not value).lower()}")
        elif support_of(name) == "ignored" and value != spec_in(name, config.release.minor).default:
            warn("A feature gate has no effect here", gate=name, reason=why_ignored(name))
    for gate in typing.get_args(GateName):
        if support_of(gate) == "refused" and config.gate(gate):
            pins = config.cpu_manager_policy == "static" or config.memory_manager_policy == "Static"
            if gate in config.feature_gates and (pins or gate != "PodLevelResourceManagers"):
                raise SettingError("feature_gates", f"{gate} is not implemented; set it to false")
            warn("A feature gate has no effect here", gate=gate, reason="It is not implemented.")


def check_settled_gates(config: Config) -> None:
    """For when the release is settled. Raises SettingError."""
    for name, value in config.feature_gates.items():
        spec = GATE_SPECS.get(name, {}).get(config.release.minor)
        if spec and spec.locked and spec.default != value:
            cause = f"{name} is locked to {str(spec.default).lower()} in {config.release.name}"
            raise SettingError("feature_gates", cause)
    _check_needed_gates(config)


def _check_needed_gates(config: Config) -> None:
    for name, gate in _NEEDS_GATE.items():
        if getattr(config, name) not in (SETTINGS[name].default, None) and not config.gate(gate):
            raise SettingError(name, f"needs the feature gate {gate}")
    for name, option, gate in beta_options(config):
        if not config.gate(gate):
            raise SettingError(name, f"{option} needs the feature gate {gate}")


def _check_row(setting: Setting, value: Any) -> None:
    if setting.support == "refused":
        raise ValueError(f"not supported. {setting.help}")
    if setting.kind is kinds.PATH and "\0" in value:
        raise ValueError("a path cannot hold a NUL")
    for item in (value if isinstance(value, tuple) else [value]) if setting.choices else ():
        if item not in setting.choices:
            raise ValueError(f'"{item}" is not one of {", ".join(setting.choices)}')
    if setting.bounds and not setting.bounds[0] <= value <= setting.bounds[1]:
        least, most = map(setting.kind.show, setting.bounds)
        wanted = f"at least {least}" if setting.bounds[1] == NO_LIMIT else f"from {least} to {most}"
        raise ValueError(f"must be {wanted}, not {setting.kind.show(value)}")


def _conflicts(config: Config) -> Iterator[tuple[str, str]]:
    if config.image_gc_low_threshold_percent >= config.image_gc_high_threshold_percent:
        yield "image_gc_low_threshold_percent", "must be less than imageGCHighThresholdPercent"
    if 0 < config.image_maximum_gc_age <= config.image_minimum_gc_age:
        yield "image_maximum_gc_age", "must be more than imageMinimumGCAge"
    if config.serialize_image_pulls and (config.max_parallel_image_pulls or 1) > 1:
        yield "max_parallel_image_pulls", "can be above 1 only with serializeImagePulls: false"
    if bool(config.tls_cert_file) != bool(config.tls_private_key_file):
        yield "tls_cert_file", "goes together with tlsPrivateKeyFile (--tls-private-key-file)"
    if config.exit_on_lock_contention and not config.lock_file:
        yield "exit_on_lock_contention", "needs --lock-file"
    allowlisting = config.image_pull_credentials_verification_policy == "NeverVerifyAllowlistedImages"
    if config.preloaded_images_verification_allowlist and not allowlisting:
        yield "preloaded_images_verification_allowlist", "needs the policy NeverVerifyAllowlistedImages"
    for pattern in config.preloaded_images_verification_allowlist:
        if not re.fullmatch(r"[^\s*/]+(/[^\s*:@/]+)*/(\*|[^\s*:@/]+)", pattern):
            yield (
                "preloaded_images_verification_allowlist",
                f'"{pattern}" is neither REGISTRY/PATH without a tag, nor ends in /*',
            )
    if config.shutdown_grace_period_critical_pods > config.shutdown_grace_period:
        yield "shutdown_grace_period_critical_pods", "must not be more than shutdownGracePeriod"
    for name in ("shutdown_grace_period", "shutdown_grace_period_critical_pods"):
        if 0 < getattr(config, name) < 1:
            yield name, "must be 0, or at least 1s"
    if config.shutdown_grace_period_by_pod_priority and config.shutdown_grace_period:
        yield "shutdown_grace_period_by_pod_priority", "cannot be set beside shutdownGracePeriod"
    if config.user_namespaces_ids_per_pod % 65536:
        yield "user_namespaces_ids_per_pod", "must be a multiple of 65536"
    if config.logging_vmodule and config.logging_format != "text":
        yield "logging_vmodule", "works only with the text format"
    if config.system_cgroups and not config.cgroup_root:
        yield "system_cgroups", "needs cgroupRoot"
    if config.reserved_system_cpus and (config.kube_reserved_cgroup or config.system_reserved_cgroup):
        yield "reserved_system_cpus", "cannot be set beside kubeReservedCgroup or systemReservedCgroup"
    enforced = config.enforce_node_allocatable
    if "none" in enforced and len(enforced) > 1:
        yield "enforce_node_allocatable", "none cannot stand beside other values"
    if set(enforced) - {"none"} and not config.cgroups_per_qos:
        yield "enforce_node_allocatable", "needs cgroupsPerQOS; set it to an empty list"
    for share, cgroup in (("kube", config.kube_reserved_cgroup), ("system", config.system_reserved_cgroup)):
        ways = {f"{share}-reserved", f"{share}-reserved-compressible"}.intersection(enforced)
        if len(ways) > 1:
            yield "enforce_node_allocatable", f"takes only one of {' and '.join(sorted(ways))}"
        if ways and not cgroup:
            yield "enforce_node_allocatable", f"{ways.pop()} needs {share}ReservedCgroup"


def _label(key: str, value: str) -> None:
    if not re.fullmatch(f"({_DOMAIN}/)?{_NAME}", key) or key.find("/") > 253:
        raise ValueError(f'"{key}" is not a valid key')
    if value and not re.fullmatch(_NAME, value):
        raise ValueError(f'{key}: "{value}" is not a valid value')


def _node_labels(labels: dict[str, str]) -> None:
    for key, value in labels.items():
        _label(key, value)
        domain = "." + key.rpartition("/")[0]
        free = domain.endswith((".kubelet.kubernetes.io", ".node.kubernetes.io")) or key in _OWN_LABELS
        if domain.endswith((".kubernetes.io", ".k8s.io")) and not free:
            raise ValueError(f"a node may not give itself the label {key}; set it with kubectl label")


def _taints(taints: tuple[Taint, ...]) -> None:
    for taint in taints:
        _label(taint["key"], taint.get("value", ""))
        if taint["effect"] not in ("NoSchedule", "PreferNoSchedule", "NoExecute"):
            raise ValueError(f'"{taint["effect"]}" is not NoSchedule, PreferNoSchedule or NoExecute')
        if "timeAdded" in taint:
            raise ValueError("timeAdded cannot be set")


def _reserved(amounts: dict[str, str]) -> None:
    for name, quantity in amounts.items():
        if name not in ("cpu", "memory", "ephemeral-storage", "pid"):
            raise ValueError(f'"{name}" is not cpu, memory, ephemeral-storage or pid')
        if units(quantity) < 0:
            raise ValueError(f"{name} must not be negative")


def _reserved_memory(reservations: tuple[Json, ...]) -> None:
    seen = set()
    for reservation in reservations:
        for name, quantity in reservation["limits"].items():
            if name != "memory" and not name.startswith("hugepages-"):
                raise ValueError(f'"{name}" is neither memory nor a size of huge pages')
            if units(quantity) <= 0 or (reservation["numaNode"], name) in seen:
                raise ValueError(f"{name} on NUMA node {reservation['numaNode']} must be given once, and above 0")
            seen.add((reservation["numaNode"], name))


def _node_ips(text: str) -> None:
    addresses = [ipaddress.ip_address(part) for part in text.split(",")]
    if len(addresses) > 1 and (
        sorted(address.version for address in addresses) != [4, 6] or any(each.is_unspecified for each in addresses)
    ):
        raise ValueError("takes one address, or one IPv4 and one IPv6 address")


def _endpoint(text: str) -> None:
    if not text or ("://" in text and not text.startswith("unix://")):
        raise ValueError(f'"{text}" is not a socket such as unix:///run/containerd/containerd.sock')


def _form(pattern: str, wanted: str) -> Callable[[str], None]:
    def check(text: str) -> None:
        if not re.fullmatch(pattern, text):
            raise ValueError(f'"{text}" is not {wanted}')

    return check


_FORMS: dict[str, Callable[[Any], object]] = {
    "address": ipaddress.ip_address,
    "container_runtime_endpoint": _endpoint,
    "hostname_override": _form(r"\s*\S+\s*", "a host name"),
    "image_service_endpoint": _endpoint,
    "kube_reserved": _reserved,
    "node_ip": _node_ips,
    "node_labels": _node_labels,
    "pod_io_default_limits": parse_io_limits,
    "pod_io_max_limits": parse_io_limits,
    "pod_logs_dir": _form(r"/[ -~]*", "an absolute path in ASCII"),
    "register_with_taints": _taints,
    "reserved_memory": _reserved_memory,
    "reserved_system_cpus": cpu_list,
    "root_dir": _form(r".+", "a directory"),
    "system_reserved": _reserved,
    "tls_cipher_suites": openssl_ciphers,
}
