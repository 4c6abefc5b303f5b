"""The series of /metrics that counts workers, with those of pods that no source has any more."""

import itertools
from collections import Counter

from kubelet_rs.model.pods import is_static
from kubelet_rs.pods.index import Index
from kubelet_rs.pods.phases import Phase
from kubelet_rs.pods.worker import Worker
from kubelet_rs.support import metrics

_working = metrics.ComputedGauge("kubelet_working_pods", "Pods that have a worker.", "config", "lifecycle", "static")
_KINDS = [*itertools.product(("desired", "orphan"), ("", "true")), ("runtime_only", "unknown")]
_LIFECYCLES = ("sync", "terminating", "terminated")


def _labels(worker: Worker) -> tuple[str, str, str]:
    is_stopping = worker.phase in (Phase.TERMINATING, Phase.DISCARDING, Phase.REPORTING)
    lifecycle = "terminated" if worker.stopped else "terminating" if is_stopping else "sync"
    if not worker.pod["spec"]["containers"]:
        return "runtime_only", lifecycle, "unknown"
    return "orphan" if worker.removed else "desired", lifecycle, "true" if is_static(worker.pod) else ""


def watch_workers(index: Index) -> None:
    def samples() -> metrics.Samples:
        counts = Counter(map(_labels, index.workers.values()))
        every = ((config, lifecycle, static) for config, static in _KINDS for lifecycle in _LIFECYCLES)
        return [(labels, counts[labels]) for labels in every]

    _working.read_from(samples)
