"""API objects, as the dicts that orjson made. They are shared, never copied, and must not be changed in place."""

from collections.abc import Mapping
from typing import Any, TypedDict

Json = dict[str, Any]

KUBERNETES_VERSION = "v1.34.3"


class ObjectMeta(TypedDict, total=False):
    name: str
    namespace: str
    uid: str
    resourceVersion: str
    generation: int
    creationTimestamp: str
    deletionTimestamp: str
    deletionGracePeriodSeconds: int
    labels: dict[str, str]
    annotations: dict[str, str]
    ownerReferences: list[Json]
    finalizers: list[str]


class Container(TypedDict, total=False):
    name: str
    image: str
    imagePullPolicy: str
    command: list[str]
    args: list[str]
    workingDir: str
    ports: list[Json]
    env: list[Json]
    envFrom: list[Json]
    resources: Json
    resizePolicy: list[Json]
    restartPolicy: str
    restartPolicyRules: list[Json]
    volumeMounts: list[Json]
    volumeDevices: list[Json]
    livenessProbe: Json
    readinessProbe: Json
    startupProbe: Json
    lifecycle: Json
    terminationMessagePath: str
    terminationMessagePolicy: str
    securityContext: Json
    stdin: bool
    stdinOnce: bool
    tty: bool
    targetContainerName: str


class PodSpec(TypedDict, total=False):
    containers: list[Container]
    initContainers: list[Container]
    ephemeralContainers: list[Container]
    volumes: list[Json]
    restartPolicy: str
    terminationGracePeriodSeconds: int
    activeDeadlineSeconds: int
    dnsPolicy: str
    dnsConfig: Json
    nodeName: str
    nodeSelector: dict[str, str]
    affinity: Json
    tolerations: list[Json]
    serviceAccountName: str
    hostNetwork: bool
    hostPID: bool
    hostIPC: bool
    hostUsers: bool
    shareProcessNamespace: bool
    securityContext: Json
    imagePullSecrets: list[Json]
    hostname: str
    hostnameOverride: str
    subdomain: str
    setHostnameAsFQDN: bool
    hostAliases: list[Json]
    priority: int
    priorityClassName: str
    readinessGates: list[Json]
    runtimeClassName: str
    enableServiceLinks: bool
    overhead: dict[str, str]
    os: Json
    resources: Json
    resourceClaims: list[Json]


class PodStatus(TypedDict, total=False):
    observedGeneration: int
    phase: str
    reason: str
    message: str
    conditions: list[Json]
    hostIP: str
    hostIPs: list[Json]
    podIP: str
    podIPs: list[Json]
    startTime: str
    qosClass: str
    containerStatuses: list[Json]
    initContainerStatuses: list[Json]
    ephemeralContainerStatuses: list[Json]
    resourceClaimStatuses: list[Json]


class Pod(TypedDict):
    """metadata always has name, namespace and uid; the spec has the API server's defaults filled in."""

    metadata: ObjectMeta
    spec: PodSpec
    status: PodStatus


def resource_version(item: Mapping[str, Any]) -> int:
    """For telling which of two copies of one object is newer."""
    text = item["metadata"].get("resourceVersion", "")
    return int(text) if text.isdecimal() else 0
