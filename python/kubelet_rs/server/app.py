"""The three ports, and which routes each has. Every port has an accept loop, and every connection a task."""

import asyncio
import contextlib
import ssl
from collections.abc import Awaitable, Callable, Iterable, Mapping

from kubelet_rs.apiserver.client import ApiClient
from kubelet_rs.config.settings import Config
from kubelet_rs.model.views import NodeView, PodIndex
from kubelet_rs.runtime.cri import Cri
from kubelet_rs.server.access import Access
from kubelet_rs.server.calls import Call, HttpError, Route
from kubelet_rs.server.commands import Commands
from kubelet_rs.server.container_logs import ContainerLogs
from kubelet_rs.server.debug import flags_route, profiles_route
from kubelet_rs.server.exposition import declare_build
from kubelet_rs.server.health import Check, Health
from kubelet_rs.server.listener import Limits, Listener, bind
from kubelet_rs.server.node_logs import node_log_route
from kubelet_rs.server.router import VERBS, Router
from kubelet_rs.server.state import Stats, pods_route, running_pods_route, stats_routes
from kubelet_rs.support.logging import get_logger

log = get_logger(__name__)

NODE_LOGS = "/var/log"
LIMITS = Limits()


def _disabled(route: Route, text: str) -> Route:
    async def refuse(call: Call) -> None:
        raise HttpError(405, f"{text}\n")

    return Route(route.path, refuse, tuple(VERBS), route.subresources, route.verb)


class Server:
    def __init__(
        self,
        config: Config,
        *,
        client: ApiClient | None,
        tls: ssl.SSLContext | None,
        index: PodIndex,
        node: NodeView,
        cri: Cri,
        stats: Stats,
        probe_metrics: Callable[[], Iterable[bytes]],
        checks: Mapping[str, Check],
    ) -> None:
        self._config, self._tls, self._index, self._cri = config, tls, index, cri
        self._access = Access(config, client, node.name)
        health = Health(checks)
        self._state = [
            *health.routes(self._rights("healthz")),
            pods_route(index, self._rights("pods")),
            *stats_routes(stats, probe_metrics, health.metrics),
        ]
        self._added: list[Route] = []
        self._listeners: list[Listener] = []
        declare_build(config)

    def add_json_route(
        self, path: str, subresource: str, handler: Callable[[Mapping[str, str]], Awaitable[object | None]]
    ) -> None:
        """A GET on the HTTPS port. `handler` gets the query and the path's `{parts}`; None from it is 404."""

        async def serve(call: Call) -> None:
            if (value := await handler({**call.query, **call.parts})) is None:
                raise HttpError(404, "404 page not found\n")
            await call.send_json(value)

        self._added.append(Route(path, serve, subresources=(subresource,)))

    def _rights(self, fine_grained: str) -> tuple[str, ...]:
        return (fine_grained, "proxy") if self._config.gate("KubeletFineGrainedAuthz") else ("proxy",)

    async def _configz(self, call: Call) -> None:
        await call.send_json({"kubeletconfig": self._config.configz()})

    def _debugging(self, enabled: bool) -> list[Route]:
        config = self._config
        routes = [
            *Commands(config, self._index, self._cri).routes(),
            *ContainerLogs(self._index, self._cri).routes(),
            running_pods_route(self._index, self._rights("pods")),
            Route("/configz", self._configz, subresources=self._rights("configz")),
        ]
        for route, name, on in (
            (node_log_route(NODE_LOGS), "logs", config.enable_system_log_handler),
            (profiles_route(), "profiling", config.enable_profiling_handler),
            (flags_route(), "flags", config.enable_debug_flags_handler),
        ):
            routes.append(route if on else _disabled(route, f"{name} endpoint is disabled."))
        return routes if enabled else [_disabled(route, "Debug endpoints are disabled.") for route in routes]

    def routes(self) -> list[Route]:
        """Those of the HTTPS port."""
        return [*self._state, *self._debugging(self._config.enable_debugging_handlers), *self._added]

    async def start(self) -> None:
        """Bind all ports, or none. Raises OSError."""
        config = self._config
        ports: list[tuple[str, int, ssl.SSLContext | None, Router]] = []
        if config.enable_server:
            if not self._tls:
                raise OSError("the HTTPS port has no certificate")
            router = Router(self.routes(), self._access, "readwrite")
            ports.append((config.address, config.port, self._tls, router))
        if config.read_only_port:
            router = Router([*self._state, *self._debugging(False)], None, "readonly")
            ports.append((config.address, config.read_only_port, None, router))
        if config.healthz_port:
            ports.append((config.healthz_bind_address, config.healthz_port, None, Router(Health({}).routes(()), None)))
        with contextlib.ExitStack() as bound:
            self._listeners = [
                Listener(bound.enter_context(bind(address, port)), tls, router.respond, LIMITS)
                for address, port, tls, router in ports
            ]
            bound.pop_all()
        log.info("Listening", ports=[port for _, port, _, _ in ports])

    async def run(self, certified: asyncio.Event | None = None) -> None:
        """Callers of the HTTPS port wait in its backlog until `certified` is set."""

        async def accept(listener: Listener) -> None:
            if certified and listener.tls:
                await certified.wait()
            await listener.run()

        async with asyncio.TaskGroup() as group:
            for listener in self._listeners:
                group.create_task(accept(listener), name="server/accept")
            await asyncio.Event().wait()
