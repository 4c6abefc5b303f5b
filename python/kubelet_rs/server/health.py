"""/healthz and its checks, and /metrics/slis, which counts their results."""

from collections import Counter
from collections.abc import Callable, Mapping

from kubelet_rs.server.calls import Call, HttpError, Route
from kubelet_rs.support import process
from kubelet_rs.support.logging import get_logger

log = get_logger(__name__)

Check = Callable[[], str]
"""Returns what is wrong; "" is well."""


class Health:
    def __init__(self, checks: Mapping[str, Check]) -> None:
        # The event loop writes the log itself, so a reply shows that it is alive and that the log does not block.
        self._checks: dict[str, Check] = {"ping": str, "log": str, **checks}
        self._latest: dict[str, bool] = {}
        self._counts: Counter[tuple[str, bool]] = Counter()

    def routes(self, subresources: tuple[str, ...]) -> list[Route]:
        return [
            Route("/healthz", self._all, ("GET", "HEAD"), subresources),
            Route("/healthz/{check}", self._one, ("GET", "HEAD"), subresources),
        ]

    def _run(self, name: str) -> str:
        if trouble := self._checks[name]():
            log.v(2, "A health check failed", check=name, err=trouble)
        self._latest[name] = not trouble
        self._counts[name, not trouble] += 1
        return trouble

    async def _all(self, call: Call) -> None:
        excluded, report = call.request.query.getall("exclude", []), ""
        for name in self._checks:
            if name in excluded:
                report += f"[+]{name} excluded: ok\n"
            else:
                report += f"[-]{name} failed: reason withheld\n" if self._run(name) else f"[+]{name} ok\n"
        if "[-]" in report:
            raise HttpError(500, f"{report}healthz check failed\n")
        await call.send(f"{report}healthz check passed\n".encode() if "verbose" in call.query else b"ok")

    async def _one(self, call: Call) -> None:
        if call.parts["check"] not in self._checks:
            raise HttpError(404, "404 page not found\n")
        if trouble := self._run(call.parts["check"]):
            raise HttpError(500, f"internal server error: {trouble}\n")
        await call.send(b"ok")

    def metrics(self) -> bytes:
        lines = [
            "# HELP kubernetes_healthcheck The latest result of a health check: 1 is well.",
            "# TYPE kubernetes_healthcheck gauge",
            *(
                f'kubernetes_healthcheck{{name="{name}",type="healthz"}} {well:d}'
                for name, well in self._latest.items()
            ),
            "# HELP kubernetes_healthchecks_total Health checks run, by result.",
            "# TYPE kubernetes_healthchecks_total counter",
        ]
        for (name, well), count in self._counts.items():
            status = "success" if well else "error"
            lines.append(f'kubernetes_healthchecks_total{{name="{name}",status="{status}",type="healthz"}} {count}')
        return "\n".join([*lines, ""]).encode() + start_time_metric()


def start_time_metric() -> bytes:
    name = "process_start_time_seconds"
    head = f"# HELP {name} When the process started, in seconds since the epoch.\n# TYPE {name} gauge\n"
    return f"{head}{name} {process.STARTED}\n".encode()
