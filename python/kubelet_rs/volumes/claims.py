"""From a pod's volume to what is behind it, through its claim if it has one."""

from kubelet_rs.apiserver.client import ApiClient, ApiError
from kubelet_rs.model.api import Json, Pod
from kubelet_rs.model.pods import full_name, uid_of
from kubelet_rs.volumes.borrowed import Request
from kubelet_rs.volumes.errors import VolumeError

_NOT_SOURCES = frozenset(
    {"accessModes", "capacity", "claimRef", "mountOptions", "nodeAffinity", "persistentVolumeReclaimPolicy"}
    | {"storageClassName", "volumeAttributesClassName", "volumeMode", "name"}
)


def source_of(holder: Json) -> tuple[str, Json]:
    """The kind and settings of a pod's volume, or of a persistent volume's spec."""
    return next(((kind, source) for kind, source in holder.items() if kind not in _NOT_SOURCES), ("emptyDir", {}))


async def resolve(client: ApiClient | None, pod: Pod, volume: Json) -> Request:
    kind, source = source_of(volume)
    if kind not in ("persistentVolumeClaim", "ephemeral"):
        return Request(volume["name"], kind, source, source.get("readOnly", False))
    meta = pod["metadata"]
    name = f"{meta['name']}-{volume['name']}" if kind == "ephemeral" else source["claimName"]
    about = f"error processing PVC {meta['namespace']}/{name}"
    if client is None:
        raise VolumeError(f"{about}: there is no API server")
    try:
        claim = await client.get(f"/api/v1/namespaces/{meta['namespace']}/persistentvolumeclaims/{name}")
        owners = claim["metadata"].get("ownerReferences", ())
        if kind == "ephemeral" and not any(each["uid"] == uid_of(pod) and each.get("controller") for each in owners):
            raise VolumeError(f"{about}: it was not created for pod {full_name(pod)} (pod is not owner)")
        if claim.get("status", {}).get("phase") != "Bound" or not claim["spec"].get("volumeName"):
            raise VolumeError(f"{about}: PVC is not bound")
        persistent = await client.get(f"/api/v1/persistentvolumes/{claim['spec']['volumeName']}")
    except ApiError as error:
        raise VolumeError(f"{about}: failed to fetch it or its volume from the API server: {error}") from None
    if persistent["spec"].get("claimRef", {}).get("uid") != claim["metadata"]["uid"]:
        raise VolumeError(f"{about}: its volume is bound to another claim")
    behind, settings = source_of(persistent["spec"])
    read_only = source.get("readOnly", False) or settings.get("readOnly", False)
    return Request(persistent["metadata"]["name"], behind, settings, read_only, claim, persistent)
