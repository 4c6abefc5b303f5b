"""The rules that a manifest must meet beyond the types of its fields. Names matter most: they become paths."""

import re
import typing
from collections import Counter
from collections.abc import Collection, Mapping

from kubelet_rs.config.decoding import DecodeError
from kubelet_rs.generated import core
from kubelet_rs.model.quantity import millis
from kubelet_rs.model.references import object_references
from kubelet_rs.sources.defaults import http_gets_of, probes_of

_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_NEEDING_THE_API = ("persistentVolumeClaim", "ephemeral", "csi", "glusterfs", "azureFile")
_SECURITY_POLICIES = {
    "supplementalGroupsPolicy": core.SupplementalGroupsPolicy,
    "fsGroupChangePolicy": core.PodFSGroupChangePolicy,
    "seLinuxChangePolicy": core.PodSELinuxChangePolicy,
}


def _check(holds: object, path: str, cause: str = "a value is required") -> None:
    if not holds:
        raise DecodeError(f"{path}: {cause}")


def _name(value: str, path: str, *, dots: bool = False) -> None:
    form, most = (rf"{_LABEL}(\.{_LABEL})*", 253) if dots else (_LABEL, 63)
    allowed = "digits, hyphens and dots" if dots else "digits and hyphens"
    cause = f'"{value[:300]}" must be at most {most} lower-case letters, {allowed}'
    _check(value, path)
    _check(len(value) <= most and re.fullmatch(form, value), path, cause)


def _choice(value: object, enum: object, path: str) -> None:
    allowed = typing.get_args(enum)
    _check(not value or value in allowed, path, f'"{value}" is not one of {", ".join(filter(None, allowed))}')


def _unique_names(named: Mapping[str, core.Container | core.Volume]) -> None:
    uses = Counter(each["name"] for each in named.values())
    for path, each in named.items():
        _name(each["name"], f"{path}.name")
        _check(uses[each["name"]] == 1, f"{path}.name", f'"{each["name"]}" is used twice')


def _check_mount(mount: core.VolumeMount, path: str, volumes: Collection[str]) -> None:
    _check(mount["name"] in volumes, f"{path}.name", f'there is no volume "{mount["name"]}"')
    _check(mount["mountPath"], f"{path}.mountPath")
    _choice(mount.get("mountPropagation"), core.MountPropagationMode, f"{path}.mountPropagation")
    _choice(mount.get("recursiveReadOnly"), core.RecursiveReadOnlyMode, f"{path}.recursiveReadOnly")


def _check_probe(probe: core.Probe, path: str) -> None:
    handlers = [probe[key] for key in ("exec", "httpGet", "tcpSocket", "grpc") if key in probe]
    _check(len(handlers) == 1, path, "needs exactly one of exec, httpGet, tcpSocket and grpc")
    _check(all(each >= 0 for each in probe.values() if isinstance(each, int)), path, "has a negative number")
    for action in filter(None, (probe.get("tcpSocket"), probe.get("grpc"))):
        _check(action["port"], path, "needs a port")


def _check_profiles(context: core.SecurityContext | core.PodSecurityContext, path: str) -> None:
    for key, profile in (
        ("seccompProfile", context.get("seccompProfile")),
        ("appArmorProfile", context.get("appArmorProfile")),
    ):
        if profile is not None:
            _check(profile.get("type"), f"{path}.{key}.type")
            _choice(profile["type"], core.SeccompProfileType, f"{path}.{key}.type")


def _check_container(container: core.Container, path: str, volumes: Collection[str]) -> None:
    _check(image := container.get("image", ""), f"{path}.image")
    _check(image == image.strip(), f"{path}.image", "must not start or end with a space")
    _choice(container["imagePullPolicy"], core.PullPolicy, f"{path}.imagePullPolicy")
    _choice(container["terminationMessagePolicy"], core.TerminationMessagePolicy, f"{path}.terminationMessagePolicy")
    _choice(container.get("restartPolicy"), core.ContainerRestartPolicy, f"{path}.restartPolicy")
    _check_profiles(context := container.get("securityContext", {}), f"{path}.securityContext")
    _choice(context.get("procMount"), core.ProcMountType, f"{path}.securityContext.procMount")
    _choice(container.get("lifecycle", {}).get("stopSignal"), core.Signal, f"{path}.lifecycle.stopSignal")
    for index, rule in enumerate(container.get("restartPolicyRules", ())):
        at, operator = f"{path}.restartPolicyRules[{index}]", rule.get("exitCodes", {}).get("operator")
        _check(rule.get("action") and operator, at, "needs an action, and exitCodes with an operator")
        _choice(rule["action"], core.ContainerRestartRuleAction, f"{at}.action")
        _choice(operator, core.ContainerRestartRuleOnExitCodesOperator, f"{at}.exitCodes.operator")
    for index, variable in enumerate(container.get("env", ())):
        _check(variable["name"], f"{path}.env[{index}].name")
    for index, port in enumerate(container.get("ports", ())):
        _choice(port["protocol"], core.Protocol, f"{path}.ports[{index}].protocol")
        in_range = 0 < port["containerPort"] < 65536 and 0 <= port.get("hostPort", 0) < 65536
        _check(in_range, f"{path}.ports[{index}]", "a port must be from 1 to 65535")
    for index, mount in enumerate(container.get("volumeMounts", ())):
        _check_mount(mount, f"{path}.volumeMounts[{index}]", volumes)
    for key, probe in probes_of(container).items():
        _check_probe(probe, f"{path}.{key}")
    for action in http_gets_of(container):
        _check(action["port"], path, "an httpGet needs a port")
        _choice(action["scheme"], core.URIScheme, f"{path}: httpGet.scheme")
    limits = container["resources"].get("limits", {})
    for resource, request in container["resources"].get("requests", {}).items():
        fits = 0 <= millis(request) <= millis(limits.get(resource, request))
        _check(fits, f"{path}.resources.requests.{resource}", "must be from zero up to its limit")


def _check_self_contained(pod: core.Pod) -> None:
    spec, cause = pod["spec"], "a static pod may not refer to objects in the API server"
    for resource, _, name in object_references(pod):
        _check(False, "spec", f'{cause}, and this one refers to {resource} "{name}"')
    for key in ("serviceAccountName", "serviceAccount", "resourceClaims"):
        _check(not spec.get(key), f"spec.{key}", cause)
    for index, volume in enumerate(spec.get("volumes", ())):
        sources = volume.get("projected", {}).get("sources") or ()
        outside = volume.keys() & _NEEDING_THE_API or any(each.keys() - {"downwardAPI"} for each in sources)
        _check(not outside, f"spec.volumes[{index}]", cause)


def validate(pod: core.Pod, *, self_contained: bool) -> None:
    """Raises DecodeError."""
    meta, spec = pod["metadata"], pod["spec"]
    _name(meta["name"], "metadata.name", dots=True)
    _name(meta["namespace"], "metadata.namespace")
    plain_uid = re.fullmatch(r"(?!\.)[-_.0-9A-Za-z]{0,128}", meta.get("uid", ""))
    _check(
        plain_uid, "metadata.uid", "must be letters, digits, hyphens, underscores and dots, and not start with a dot"
    )
    _choice(spec["restartPolicy"], core.RestartPolicy, "spec.restartPolicy")
    _choice(spec["dnsPolicy"], core.DNSPolicy, "spec.dnsPolicy")
    for index, option in enumerate(spec.get("dnsConfig", {}).get("options", ())):
        _check(option.get("name"), f"spec.dnsConfig.options[{index}].name")
    _check_profiles(context := spec.get("securityContext", {}), "spec.securityContext")
    for policy, enum in _SECURITY_POLICIES.items():
        _choice(context.get(policy), enum, f"spec.securityContext.{policy}")
    _check(spec["containers"], "spec.containers")
    _check(not spec.get("ephemeralContainers"), "spec.ephemeralContainers", "cannot be set on a static pod")
    for key in ("hostname", "subdomain"):
        if spec.get(key):
            _name(spec[key], f"spec.{key}")
    volumes = {f"spec.volumes[{index}]": each for index, each in enumerate(spec.get("volumes", ()))}
    containers = {
        f"spec.{kind}[{index}]": each
        for kind, group in (("initContainers", spec.get("initContainers", [])), ("containers", spec["containers"]))
        for index, each in enumerate(group)
    }
    _unique_names(volumes)
    _unique_names(containers)
    for path, volume in volumes.items():
        _check(len(volume) == 2, path, "must have exactly one source")
        if (host := volume.get("hostPath")) is not None:
            _check(host["path"], f"{path}.hostPath.path")
            _choice(host.get("type"), core.HostPathType, f"{path}.hostPath.type")
        if (image := volume.get("image")) is not None:
            _check(image.get("reference"), f"{path}.image.reference")
            _choice(image.get("pullPolicy"), core.PullPolicy, f"{path}.image.pullPolicy")
    names = {each["name"] for each in volumes.values()}
    for path, container in containers.items():
        _check_container(container, path, names)
    if self_contained:
        _check_self_contained(pod)
