"""The types of the pod fields that a kubelet reads, for manifests that no API server has checked.

A shape is a type, a list of one shape, or a dict of shapes. In a dict, `*` stands for any key, and a key that ends in
`!` is required. Other keys pass unchecked, as a later release may have added them.
"""

from typing import Any

from kubelet_rs.model.quantity import canonical


class ManifestError(ValueError):
    """Names the field and the cause."""


class _Quantity:
    pass


_TEXTS, _MAP, _PORT = [str], {"*": str}, (int, str)
_HTTP = {"path": str, "port!": _PORT, "host": str, "scheme": str, "httpHeaders": [{"name!": str, "value": str}]}
_HANDLER = {"exec": {"command": _TEXTS}, "httpGet": _HTTP, "tcpSocket": {"port!": _PORT, "host": str}}
_HOOK = _HANDLER | {"sleep": {"seconds": int}}
_PROBE_NUMBERS = "initialDelaySeconds timeoutSeconds periodSeconds successThreshold failureThreshold"
_PROBE = _HANDLER | {"grpc": {"port!": int, "service": str}, "terminationGracePeriodSeconds": int}
_PROBE |= dict.fromkeys(_PROBE_NUMBERS.split(), int)
_RESOURCES = {"requests": {"*": _Quantity}, "limits": {"*": _Quantity}, "claims": [{"name!": str}]}
_FIELD = {"fieldRef": {"fieldPath!": str}}
_FIELD |= {"resourceFieldRef": {"resource!": str, "containerName": str, "divisor": _Quantity}}  # type: ignore[dict-item]
_NAMED = {"name": str, "optional": bool}
_PROFILE = {"type!": str, "localhostProfile": str}
_SECURITY = {
    "runAsUser": int,
    "runAsGroup": int,
    "runAsNonRoot": bool,
    "seLinuxOptions": _MAP,
    "seccompProfile": _PROFILE,
    "appArmorProfile": _PROFILE,
}
_KEY = _NAMED | {"key!": str}
CONTAINER: dict[str, Any] = {
    **dict.fromkeys(("name!", "image!", "imagePullPolicy", "workingDir", "restartPolicy"), str),
    **dict.fromkeys(("terminationMessagePath", "terminationMessagePolicy"), str),
    **dict.fromkeys(("stdin", "stdinOnce", "tty"), bool),
    **dict.fromkeys(("livenessProbe", "readinessProbe", "startupProbe"), _PROBE),
    "command": _TEXTS,
    "args": _TEXTS,
    "ports": [{"containerPort!": int, "hostPort": int, "hostIP": str, "name": str, "protocol": str}],
    "env": [{"name!": str, "value": str, "valueFrom": {**_FIELD, "configMapKeyRef": _KEY, "secretKeyRef": _KEY}}],
    "envFrom": [{"prefix": str, "configMapRef": _NAMED, "secretRef": _NAMED}],
    "resources": _RESOURCES,
    "resizePolicy": [_MAP],
    "volumeMounts": [
        {"name!": str, "mountPath!": str, "readOnly": bool}
        | dict.fromkeys(("subPath", "subPathExpr", "mountPropagation", "recursiveReadOnly"), str)
    ],
    "volumeDevices": [{"name!": str, "devicePath!": str}],
    "lifecycle": {"postStart": _HOOK, "preStop": _HOOK},
    "securityContext": {
        **_SECURITY,
        **dict.fromkeys(("privileged", "readOnlyRootFilesystem", "allowPrivilegeEscalation"), bool),
        "capabilities": {"add": _TEXTS, "drop": _TEXTS},
        "procMount": str,
    },
}
_DOWNWARD = {"defaultMode": int, "items": [{"path!": str, "mode": int, **_FIELD}]}
_KEYED = _NAMED | {"defaultMode": int, "items": [{"key!": str, "path!": str, "mode": int}]}
_SOURCE = {"*": {}, "downwardAPI": _DOWNWARD, "configMap": _KEYED, "secret": _KEYED | {"secretName": str}}
_VOLUME = _SOURCE | {
    "name!": str,
    "hostPath": {"path!": str, "type": str},
    "emptyDir": {"medium": str, "sizeLimit": _Quantity},
    "nfs": {"server!": str, "path!": str, "readOnly": bool},
    "projected": {"defaultMode": int, "sources": [_SOURCE]},
}
_REQUIREMENTS = [{"key!": str, "operator!": str, "values": _TEXTS}]
_TERMS = {"nodeSelectorTerms": [{"matchExpressions": _REQUIREMENTS, "matchFields": _REQUIREMENTS}]}
SPEC: dict[str, Any] = {
    **dict.fromkeys(("restartPolicy", "dnsPolicy", "nodeName", "serviceAccountName", "serviceAccount"), str),
    **dict.fromkeys(("hostname", "subdomain", "schedulerName", "priorityClassName", "runtimeClassName"), str),
    **dict.fromkeys(("hostNetwork", "hostPID", "hostIPC", "hostUsers", "shareProcessNamespace"), bool),
    **dict.fromkeys(("automountServiceAccountToken", "enableServiceLinks", "setHostnameAsFQDN"), bool),
    **dict.fromkeys(("terminationGracePeriodSeconds", "activeDeadlineSeconds", "priority"), int),
    **{key: [{}] for key in ("topologySpreadConstraints", "schedulingGates", "resourceClaims", "ephemeralContainers")},
    "containers!": [CONTAINER],
    "initContainers": [CONTAINER],
    "volumes": [_VOLUME],
    "preemptionPolicy": str,
    "nodeSelector": _MAP,
    "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": _TERMS}},
    "tolerations": [{"*": str, "tolerationSeconds": int}],
    "imagePullSecrets": [_NAMED],
    "hostAliases": [{"ip!": str, "hostnames": _TEXTS}],
    "dnsConfig": {"nameservers": _TEXTS, "searches": _TEXTS, "options": [{"name!": str, "value": str}]},
    "readinessGates": [{"conditionType!": str}],
    "overhead": {"*": _Quantity},
    "resources": _RESOURCES,
    "os": {"name!": str},
    "securityContext": {
        **_SECURITY,
        "fsGroup": int,
        "supplementalGroups": [int],
        "sysctls": [{"name!": str, "value!": str}],
        **dict.fromkeys(("fsGroupChangePolicy", "supplementalGroupsPolicy"), str),
    },
}
POD = {"metadata!": {"name!": str, "namespace": str, "uid": str, "labels": _MAP, "annotations": _MAP}, "spec!": SPEC}

_WORDS = {str: "text", int: "a whole number", bool: "true or false", list: "a list", dict: "a mapping"}


def _expect(value: object, kinds: tuple[type, ...], path: str) -> None:
    if type(value) not in kinds:
        found = _WORDS.get(type(value), "nothing" if value is None else "a fraction")
        raise ManifestError(
            f"{path or 'the document'}: expected {' or '.join(map(_WORDS.__getitem__, kinds))}, not {found}"
        )


def conform(value: Any, shape: Any, path: str = "") -> Any:
    """A copy without nulls and with canonical quantities. Raises ManifestError."""
    if shape is _Quantity:
        try:
            return canonical(value if isinstance(value, str | int | float) else str(value))
        except ValueError as error:
            raise ManifestError(f"{path}: {error}") from None
    if isinstance(shape, list):
        _expect(value, (list,), path)
        return [conform(item, shape[0], f"{path}[{index}]") for index, item in enumerate(value)]
    if not isinstance(shape, dict):
        _expect(value, shape if isinstance(shape, tuple) else (shape,), path)
        if isinstance(value, int) and abs(value) >= 2**63:
            raise ManifestError(f"{path}: the number is too large")
        return value
    _expect(value, (dict,), path)
    prefix, result = f"{path}." if path else "", {}
    for key in shape:
        if key.endswith("!") and value.get(key[:-1]) in (None, "", []):
            raise ManifestError(f"{prefix}{key[:-1]}: a value is required")
    for key, item in value.items():
        if item is not None:
            inner = next((shape[name] for name in (key, f"{key}!", "*") if name in shape), None)
            result[key] = item if inner is None else conform(item, inner, f"{prefix}{key}")
        elif shape is _MAP:
            result[key] = ""
    return result
