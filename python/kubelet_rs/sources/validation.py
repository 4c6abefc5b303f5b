"""The rules that a manifest must meet beyond the types of its fields. Names matter most: they become paths."""

import re
from collections.abc import Collection, Iterator
from typing import cast

from kubelet_rs.model.api import Json, Pod
from kubelet_rs.model.quantity import millis
from kubelet_rs.model.references import object_references
from kubelet_rs.sources.shape import CONTAINER, SPEC, ManifestError

_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_PROBES = ("livenessProbe", "readinessProbe", "startupProbe")
_NEEDING_THE_API = ("persistentVolumeClaim", "ephemeral", "csi", "glusterfs", "azureFile")


def _check(holds: object, path: str, cause: str) -> None:
    if not holds:
        raise ManifestError(f"{path}: {cause}")


def _name(value: str, path: str, *, dots: bool = False) -> None:
    form, most = (rf"{_LABEL}(\.{_LABEL})*", 253) if dots else (_LABEL, 63)
    cause = f'"{value[:300]}" must be at most {most} lower-case letters, digits and hyphens{", or dots" * dots}'
    _check(len(value) <= most and re.fullmatch(form, value), path, cause)


def _choice(holder: Json, key: str, path: str, choices: str) -> None:
    value, allowed = holder.get(key), choices.split()
    _check(not value or value in allowed, f"{path}.{key}", f'"{value}" is not one of {", ".join(allowed)}')


def _containers(spec: Json) -> Iterator[tuple[str, Json]]:
    for kind in ("initContainers", "containers"):
        yield from ((f"spec.{kind}[{index}]", each) for index, each in enumerate(spec.get(kind, ())))


def _check_container(path: str, container: Json, volumes: Collection[str]) -> None:
    _check(container["image"] == container["image"].strip(), f"{path}.image", "must not start or end with a space")
    _choice(container, "imagePullPolicy", path, "Always IfNotPresent Never")
    _choice(container, "terminationMessagePolicy", path, "File FallbackToLogsOnError")
    _choice(container, "restartPolicy", path, "Always")
    _check(
        path.startswith("spec.init") or not container.get("restartPolicy"), f"{path}.restartPolicy", "is for sidecars"
    )
    for index, port in enumerate(container.get("ports", ())):
        _choice(port, "protocol", f"{path}.ports[{index}]", "TCP UDP SCTP")
        in_range = 0 < port["containerPort"] < 65536 and 0 <= port.get("hostPort", 0) < 65536
        _check(in_range, f"{path}.ports[{index}]", "a port must be from 1 to 65535")
    for index, mount in enumerate(container.get("volumeMounts", ())):
        at = f"{path}.volumeMounts[{index}]"
        _check(mount["name"] in volumes, f"{at}.name", f'there is no volume "{mount["name"]}"')
        _choice(mount, "mountPropagation", at, "None HostToContainer Bidirectional")
        _choice(mount, "recursiveReadOnly", at, "Disabled IfPossible Enabled")
    for key in _PROBES:
        if (probe := container.get(key)) is not None:
            handlers = probe.keys() & {"exec", "httpGet", "tcpSocket", "grpc"}
            _check(len(handlers) == 1, f"{path}.{key}", "needs exactly one of exec, httpGet, tcpSocket and grpc")
            _check(all(v >= 0 for v in probe.values() if isinstance(v, int)), f"{path}.{key}", "has a negative number")
    requests, limits = (container["resources"].get(kind, {}) for kind in ("requests", "limits"))
    for resource, request in requests.items():
        fits = 0 <= millis(request) <= millis(limits.get(resource, request))
        _check(fits, f"{path}.resources.requests.{resource}", "must be from zero up to its limit")


def _check_self_contained(pod: Json) -> None:
    spec, cause = pod["spec"], "a static pod may not refer to objects in the API server"
    for resource, _, name in object_references(cast(Pod, pod)):
        _check(False, "spec", f'{cause}, and this one refers to {resource} "{name}"')
    for key in ("serviceAccountName", "serviceAccount", "resourceClaims"):
        _check(not spec.get(key), f"spec.{key}", cause)
    for index, volume in enumerate(spec.get("volumes", ())):
        sources = volume.get("projected", {}).get("sources", ())
        outside = volume.keys() & _NEEDING_THE_API or any(each.keys() - {"downwardAPI"} for each in sources)
        _check(not outside, f"spec.volumes[{index}]", cause)


def validate(pod: Json, *, self_contained: bool) -> None:
    """Raises ManifestError."""
    meta, spec = pod["metadata"], pod["spec"]
    _name(meta["name"], "metadata.name", dots=True)
    _name(meta["namespace"], "metadata.namespace")
    _check(
        re.fullmatch(r"[-0-9A-Za-z]{0,128}", meta.get("uid", "")), "metadata.uid", "must be letters, digits and hyphens"
    )
    _choice(spec, "restartPolicy", "spec", "Always OnFailure Never")
    _choice(spec, "dnsPolicy", "spec", "ClusterFirst ClusterFirstWithHostNet Default None")
    _check(not spec.get("ephemeralContainers"), "spec.ephemeralContainers", "cannot be set on a static pod")
    for key in ("hostname", "subdomain"):
        if spec.get(key):
            _name(spec[key], f"spec.{key}")
    volumes = [(f"spec.volumes[{index}]", each) for index, each in enumerate(spec.get("volumes", ()))]
    for group in (volumes, list(_containers(spec))):
        names = [each["name"] for _, each in group]
        for path, each in group:
            _name(each["name"], f"{path}.name")
            _check(names.count(each["name"]) == 1, f"{path}.name", f'"{each["name"]}" is used twice')
    for path, volume in volumes:
        _check(len(volume) == 2, path, "must have exactly one source")
    for path, container in _containers(spec):
        _check_container(path, container, {each["name"] for _, each in volumes})
    if self_contained:
        _check_self_contained(pod)


def unknown_fields(spec: Json) -> list[str]:
    """Most likely slips of the pen."""
    holders = [("spec", spec, SPEC), *((path, each, CONTAINER) for path, each in _containers(spec))]
    return [f"{path}.{key}" for path, each, shape in holders for key in each if not {key, f"{key}!"} & shape.keys()]
