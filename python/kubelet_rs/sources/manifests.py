"""From the bytes of a manifest to the pods that it describes."""

import hashlib
from dataclasses import dataclass
from typing import cast

from kubelet_rs.config.documents import parse_document
from kubelet_rs.config.errors import ConfigError
from kubelet_rs.config.settings import Config
from kubelet_rs.model.api import Json, Pod
from kubelet_rs.model.pods import HASH, MIRROR, SEEN, SOURCE
from kubelet_rs.sources.defaults import fill_defaults
from kubelet_rs.sources.shape import POD, ManifestError, conform
from kubelet_rs.sources.sink import FILE, seen_now
from kubelet_rs.sources.validation import unknown_fields, validate
from kubelet_rs.support import json
from kubelet_rs.support.logging import get_logger

log = get_logger(__name__)

MAX_SIZE = 10 << 20


@dataclass(frozen=True, slots=True)
class Manifest:
    origin: str
    """The file or URL."""
    document: Json
    """The pod, checked and with its defaults."""
    changed_at: float = 0.0
    """When the file was last touched; 0 if that says nothing about the running pod."""

    @property
    def key(self) -> tuple[str, str]:
        return self.document["metadata"]["namespace"], self.document["metadata"]["name"]

    @property
    def digest(self) -> str:
        """The UID that kubelet-rs gives the pod. It has the length of the Go kubelet's."""
        return hashlib.sha256(json.dumps_sorted(self.document)).hexdigest()[:32]

    def pod(self, source: str, uid: str) -> Pod:
        meta = self.document["metadata"]
        annotations = meta.get("annotations", {}) | {HASH: uid, SOURCE: source, SEEN: seen_now()}
        metadata = meta | {"uid": uid, "annotations": annotations}
        return cast(Pod, {"metadata": metadata, "spec": self.document["spec"], "status": {"phase": "Pending"}})


def _expect_kind(document: object, kinds: tuple[str, ...]) -> Json:
    if not isinstance(document, dict):
        raise ManifestError("the document is empty, or is not a mapping")
    if document.get("kind") not in kinds or document.get("apiVersion") != "v1":
        found = f"{document.get('kind')} of {document.get('apiVersion')}"
        raise ManifestError(f"kind, apiVersion: expected {' or '.join(kinds)} of v1, not {found[:200]}")
    return document


def _pod(document: object, origin: str, source: str, config: Config) -> Json:
    checked = conform(document, POD)
    meta = {key: value for key in ("uid", "labels", "annotations") if (value := checked["metadata"].get(key))}
    meta.get("annotations", {}).pop(MIRROR, None)
    meta["name"] = f"{checked['metadata']['name']}-{config.node_name}"
    meta["namespace"] = checked["metadata"].get("namespace") or "default"
    pod = {"metadata": meta, "spec": checked["spec"]}
    fill_defaults(pod["spec"], config.node_name, from_file=source == FILE)
    validate(pod, self_contained=config.gate("PreventStaticPodAPIReferences"))
    try:
        json.dumps(pod)
    except TypeError as error:
        raise ManifestError(f"spec: {error}") from None
    for path in unknown_fields(pod["spec"]):
        log.warning("A manifest has an unknown field, which is ignored", manifest=origin, field=path)
    return pod


def parse_manifest(data: bytes, origin: str, source: str, config: Config) -> list[Json]:
    """A file holds one pod, and a URL may serve a PodList. Raises ManifestError, which names `origin`."""
    try:
        if len(data) > MAX_SIZE:
            raise ManifestError(f"it is larger than {MAX_SIZE >> 20} MiB")
        document = _expect_kind(parse_document(data, origin), ("Pod",) if source == FILE else ("Pod", "PodList"))
        items = [document] if document["kind"] == "Pod" else conform(document, {"items": [{}]}).get("items", [])
        return [_pod(item, origin, source, config) for item in items]
    except ManifestError as error:
        raise ManifestError(f"{origin}: {error}") from None
    except ConfigError as error:
        raise ManifestError(str(error)) from None
