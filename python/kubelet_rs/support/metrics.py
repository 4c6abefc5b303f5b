"""The registry behind /metrics. Each series is declared in the module that feeds it."""

from collections.abc import Callable, Iterable, Sequence

import prometheus_client
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]

REGISTRY = CollectorRegistry()
DEFAULT_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)

Samples = Iterable[tuple[Sequence[str], float]]


def counter(name: str, help: str, *labels: str) -> Counter:
    return Counter(name, help, labels, registry=REGISTRY)


def gauge(name: str, help: str, *labels: str) -> Gauge:
    return Gauge(name, help, labels, registry=REGISTRY)


def histogram(name: str, help: str, *labels: str, buckets: Sequence[float] = DEFAULT_BUCKETS) -> Histogram:
    return Histogram(name, help, labels, buckets=buckets, registry=REGISTRY)


class ComputedGauge(Collector):
    """A gauge that is worked out only when someone scrapes it. Its owner hands it a function with `read_from`."""

    def __init__(self, name: str, help: str, *labels: str) -> None:
        self._name, self._help, self._labels = name, help, labels
        self._read: Callable[[], Samples] = tuple
        REGISTRY.register(self)

    def read_from(self, read: Callable[[], Samples]) -> None:
        self._read = read

    def collect(self) -> Iterable[GaugeMetricFamily]:
        family = GaugeMetricFamily(self._name, self._help, labels=self._labels)
        for values, value in self._read():
            family.add_metric(values, value)
        return [family]


def escape_label(value: str) -> str:
    """A label value for series that are written as text directly, because there is one for each pod."""
    return value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
