"""The defaults that the API server would give a pod, filled into a manifest in place."""

from kubelet_rs.model.api import Json

_PROBE = {"timeoutSeconds": 1, "periodSeconds": 10, "successThreshold": 1, "failureThreshold": 3}
_TOLERATE_ALL = {"operator": "Exists", "effect": "NoExecute"}


def _fill(target: Json, **defaults: object) -> None:
    """An empty text or a zero counts as not set."""
    target.update({key: value for key, value in defaults.items() if not target.get(key)})


def _pull_policy(image: str) -> str:
    name, _, digest = image.partition("@")
    tag = name.rpartition("/")[2].partition(":")[2]
    return "Always" if tag == "latest" or not (tag or digest) else "IfNotPresent"


def _default_container(container: Json, host_network: bool) -> None:
    _fill(container, imagePullPolicy=_pull_policy(container["image"]), resources={})
    _fill(container, terminationMessagePath="/dev/termination-log", terminationMessagePolicy="File")
    if limits := container["resources"].get("limits"):
        container["resources"]["requests"] = limits | container["resources"].get("requests", {})
    for port in container.get("ports", ()):
        _fill(port, protocol="TCP", **({"hostPort": port["containerPort"]} if host_network else {}))
    probes = [container[key] for key in ("livenessProbe", "readinessProbe", "startupProbe") if key in container]
    for probe in probes:
        _fill(probe, **_PROBE)
    for handler in (*probes, *container.get("lifecycle", {}).values()):
        if isinstance(handler, dict) and "httpGet" in handler:
            _fill(handler["httpGet"], path="/", scheme="HTTP")


def fill_defaults(spec: Json, node_name: str, *, from_file: bool) -> None:
    _fill(spec, restartPolicy="Always", dnsPolicy="ClusterFirst", schedulerName="default-scheduler", securityContext={})
    spec["nodeName"] = node_name
    spec.setdefault("terminationGracePeriodSeconds", 30)
    spec.setdefault("enableServiceLinks", True)
    for container in (*spec.get("initContainers", ()), *spec["containers"]):
        _default_container(container, spec.get("hostNetwork", False))
    for volume in spec.get("volumes", ()):
        if volume.keys() == {"name"}:
            volume["emptyDir"] = {}
    if from_file:  # so that the node controller does not evict the mirror
        others = [each for each in spec.get("tolerations", ()) if each != _TOLERATE_ALL]
        spec["tolerations"] = [*others, dict(_TOLERATE_ALL)]
