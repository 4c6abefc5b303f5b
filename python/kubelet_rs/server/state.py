"""The routes that only read: pods, statistics and metrics."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Protocol

from kubelet_rs.generated.core import Container, Pod
from kubelet_rs.generated.meta import ObjectMeta
from kubelet_rs.model.views import PodIndex, PodView
from kubelet_rs.server.calls import JSON, Call, HttpError, Route, parse_bool
from kubelet_rs.server.exposition import CONTENT_TYPE
from kubelet_rs.stats.series import choose_families
from kubelet_rs.support import json, metrics
from kubelet_rs.support.json_lists import json_pieces
from kubelet_rs.support.yielding import paced

_Page = bytes | Iterable[bytes]


class Stats(Protocol):
    async def summary_json(self, only_cpu_and_memory: bool = False) -> Iterable[bytes]: ...
    async def resource_metrics(self) -> bytes: ...
    async def cadvisor_metrics(self, families: frozenset[str], sandboxes: bool) -> Iterable[bytes]: ...
    async def volume_and_log_metrics(self) -> bytes: ...


def with_status(view: PodView) -> Pod:
    return {"metadata": view.pod["metadata"], "spec": view.pod["spec"], "status": view.status}


def _as_running(view: PodView) -> Pod | None:
    """What the runtime alone can tell of a pod."""
    containers: list[Container] = [
        {"name": each.name, "image": each.image, "resources": {}} for each in view.runtime.running()
    ]
    if not containers and not any(sandbox.ready for sandbox in view.runtime.sandboxes):
        return None
    meta = view.pod["metadata"]
    identity: ObjectMeta = {"name": meta["name"], "namespace": meta["namespace"], "uid": meta["uid"]}
    return {"metadata": identity, "spec": {"containers": containers}, "status": {}}


def _list_route(path: str, index: PodIndex, item: Callable[[PodView], Pod | None], rights: tuple[str, ...]) -> Route:
    async def serve(call: Call) -> None:
        items = map(json.dumps, [shown async for view in paced(list(index.all())) if (shown := item(view))])
        await call.send_pieces(
            json_pieces({"kind": "PodList", "apiVersion": "v1", "metadata": {}}, "items", items), JSON
        )

    return Route(path, serve, subresources=rights)


def pods_route(index: PodIndex, subresources: tuple[str, ...]) -> Route:
    return _list_route("/pods", index, with_status, subresources)


def running_pods_route(index: PodIndex, subresources: tuple[str, ...]) -> Route:
    return _list_route("/runningpods", index, _as_running, subresources)


def _metrics_route(path: str, read: Callable[[Call], Awaitable[_Page] | _Page]) -> Route:
    async def serve(call: Call) -> None:
        page = await made if isinstance(made := read(call), Awaitable) else made
        await (call.send_page(page, CONTENT_TYPE) if isinstance(page, bytes) else call.send_pieces(page, CONTENT_TYPE))

    return Route(path, serve, ("GET", "HEAD", "POST"), ("metrics",))


def stats_routes(stats: Stats, probes: Callable[[], Iterable[bytes]], slis: Callable[[], bytes]) -> list[Route]:
    async def summary(call: Call) -> None:
        brief = parse_bool("only_cpu_and_memory", call.query.get("only_cpu_and_memory", ""))
        await call.send_pieces(await stats.summary_json(brief), JSON)

    async def cadvisor(call: Call) -> Iterable[bytes]:
        try:
            families = choose_families(",".join(call.request.query.getall("families", ["*"])).split(","))
        except ValueError as error:
            raise HttpError(400, f"families: {error}") from None
        return await stats.cadvisor_metrics(families, parse_bool("sandboxes", call.query.get("sandboxes") or "true"))

    async def own(_: Call) -> bytes:
        return await metrics.render() + await stats.volume_and_log_metrics()

    return [
        Route("/stats/summary", summary, ("GET", "POST"), ("stats",)),
        _metrics_route("/metrics", own),
        _metrics_route("/metrics/cadvisor", cadvisor),
        _metrics_route("/metrics/resource", lambda _: stats.resource_metrics()),
        _metrics_route("/metrics/probes", lambda _: probes()),
        _metrics_route("/metrics/slis", lambda _: slis()),
    ]
