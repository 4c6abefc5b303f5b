"""The routes that only read: pods, statistics and metrics."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Protocol

from kubelet_rs.model.api import Json
from kubelet_rs.model.views import PodIndex, PodView
from kubelet_rs.server.calls import JSON, Call, Route, parse_bool
from kubelet_rs.server.exposition import CONTENT_TYPE
from kubelet_rs.support import metrics


class Stats(Protocol):
    async def summary_json(self, only_cpu_and_memory: bool = False) -> bytes: ...
    async def resource_metrics(self) -> bytes: ...
    async def cadvisor_metrics(self) -> Iterable[bytes]: ...
    async def volume_and_log_metrics(self) -> bytes: ...


def _pod_list(items: list[Json]) -> Json:
    return {"kind": "PodList", "apiVersion": "v1", "metadata": {}, "items": items}


def _whole(view: PodView) -> Json:
    return {"metadata": view.pod["metadata"], "spec": view.pod["spec"], "status": view.status}


def _as_running(view: PodView) -> Json | None:
    """What the runtime alone can tell of a pod."""
    containers = [{"name": each.name, "image": each.image, "resources": {}} for each in view.runtime.running()]
    if not containers and not any(sandbox.ready for sandbox in view.runtime.sandboxes):
        return None
    meta = view.pod["metadata"]
    identity = {"name": meta["name"], "namespace": meta["namespace"], "uid": meta["uid"]}
    return {"metadata": identity, "spec": {"containers": containers}, "status": {}}


def pods_route(index: PodIndex, subresources: tuple[str, ...]) -> Route:
    async def serve(call: Call) -> None:
        await call.send_json(_pod_list([_whole(view) for view in index.all()]))

    return Route("/pods", serve, subresources=subresources)


def running_pods_route(index: PodIndex, subresources: tuple[str, ...]) -> Route:
    async def serve(call: Call) -> None:
        await call.send_json(_pod_list([item for view in index.all() if (item := _as_running(view))]))

    return Route("/runningpods", serve, subresources=subresources)


def _metrics_route(path: str, read: Callable[[], Awaitable[bytes] | bytes]) -> Route:
    async def serve(call: Call) -> None:
        page = read()
        await call.send_page(page if isinstance(page, bytes) else await page, CONTENT_TYPE)

    return Route(path, serve, ("GET", "HEAD"), ("metrics",))


def stats_routes(stats: Stats, probes: Callable[[], bytes], slis: Callable[[], bytes]) -> list[Route]:
    async def summary(call: Call) -> None:
        brief = parse_bool("only_cpu_and_memory", call.query.get("only_cpu_and_memory", ""))
        await call.send_page(await stats.summary_json(brief), JSON)

    async def own() -> bytes:
        return metrics.render() + await stats.volume_and_log_metrics()

    async def cadvisor(call: Call) -> None:
        await call.send_pieces(await stats.cadvisor_metrics(), CONTENT_TYPE)

    return [
        Route("/stats/summary", summary, ("GET", "POST"), ("stats",)),
        _metrics_route("/metrics", own),
        Route("/metrics/cadvisor", cadvisor, ("GET", "HEAD"), ("metrics",)),
        _metrics_route("/metrics/resource", stats.resource_metrics),
        _metrics_route("/metrics/probes", probes),
        _metrics_route("/metrics/slis", slis),
    ]
