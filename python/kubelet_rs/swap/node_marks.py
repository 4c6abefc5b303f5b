"""What the Node says about kubelet-rs once that no longer runs it. These raise ApiError."""

import time

from kubelet_rs.apiserver.client import ApiClient
from kubelet_rs.apiserver.events import Series, event_object
from kubelet_rs.apiserver.paths import ApiPath
from kubelet_rs.generated.core import Event, Node
from kubelet_rs.node.status import BUILD_ANNOTATION, FALLBACK_ANNOTATION
from kubelet_rs.support.events import node_subject


async def _annotate(client: ApiClient, name: str, fallback: str | None) -> None:
    annotations = {BUILD_ANNOTATION: None, FALLBACK_ANNOTATION: fallback}
    await client.patch(ApiPath(Node, name), {"metadata": {"annotations": annotations}}, kind="merge", whole=False)


async def mark_rollback(client: ApiClient, name: str) -> None:
    await _annotate(client, name, None)


async def mark_fallback(client: ApiClient, name: str, cause: str) -> None:
    await _annotate(client, name, cause)
    message = f"The Go kubelet runs this node, since {cause}"
    series = Series(node_subject(name), "Warning", "FellBackToGoKubelet", message, time.time_ns(), time.time(), 1)
    await client.post(ApiPath(Event, namespace="default"), event_object(series, name, None), whole=False)
