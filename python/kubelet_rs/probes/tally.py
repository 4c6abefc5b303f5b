"""The series of /metrics/probes, written as text directly because there are several for each container."""

from collections.abc import Iterable

from kubelet_rs.model.api import Pod
from kubelet_rs.support.metrics import escape_label

_HEAD = "# HELP prober_probe_total Probes run, by container, kind and result.\n# TYPE prober_probe_total counter\n"


class Tally:
    """The results of one kind of probe of one container."""

    __slots__ = ("labels", "results")

    def __init__(self, pod: Pod, container: str, kind: str) -> None:
        meta = pod["metadata"]
        labels = {"container": container, "namespace": meta["namespace"], "pod": meta["name"], "pod_uid": meta["uid"]}
        self.labels = "".join(f'{name}="{escape_label(value)}",' for name, value in labels.items())
        self.labels += f'probe_type="{kind.title()}"'
        self.results: dict[str, int] = {}

    def count(self, result: str) -> None:
        self.results[result] = self.results.get(result, 0) + 1


def render(tallies: Iterable[Tally]) -> bytes:
    lines = "".join(
        f'prober_probe_total{{{tally.labels},result="{result}"}} {count}\n'
        for tally in tallies
        for result, count in tally.results.items()
    )
    return (_HEAD + lines).encode() if lines else b""
