"""The series of /metrics that are about pods and their workers."""

import time
from collections import Counter, defaultdict

from kubelet_rs.generated.core import Pod
from kubelet_rs.model.pods import is_static
from kubelet_rs.model.views import PodIndex
from kubelet_rs.pods.explain.timeline import Timeline
from kubelet_rs.support import metrics
from kubelet_rs.volumes.manager import used_volumes

_START_BUCKETS = (0.5, *range(1, 7), 8, 10, 20, 30, 45, *range(60, 361, 60), 480, 600, 900, 1200, 1800, 2700, 3600)


def _start_histogram(name: str, help: str) -> metrics.Histogram:
    return metrics.histogram(f"kubelet_pod_start{name}_duration_seconds", help, buckets=_START_BUCKETS)


_start = _start_histogram("", "Time from first seeing a pod until it runs.")
_start_total = _start_histogram("_total", "Time from first seeing a pod until all its containers have started.")
_start_sli = _start_histogram("_sli", "The same, less the time of image pulls.")
_stages = metrics.histogram(
    "kubelet_rs_pod_start_stage_duration_seconds",
    "Time that a pod's start spent in each stage.",
    "stage",
    buckets=(0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 900),
)
_syncs = metrics.histogram("kubelet_pod_worker_duration_seconds", "Length of a pod's syncs.", "operation_type")
_first_sync = metrics.histogram("kubelet_pod_worker_start_duration_seconds", "Time until a pod's first sync.")

sandboxes = metrics.counter("kubelet_started_pods_total", "Attempts to make a sandbox.")
sandbox_errors = metrics.counter("kubelet_started_pods_errors_total", "Failed attempts to make a sandbox.")
user_namespaces = metrics.counter("kubelet_started_user_namespaced_pods_total", "Attempts with a user namespace.")
user_namespace_errors = metrics.counter("kubelet_started_user_namespaced_pods_errors_total", "Those whose pod failed.")
sandbox_seconds = metrics.histogram(
    "kubelet_run_podsandbox_duration_seconds", "Length of RunPodSandbox.", "runtime_handler"
)
containers = metrics.counter("kubelet_started_containers_total", "Attempts to start a container.", "container_type")
container_errors = metrics.counter(
    "kubelet_started_containers_errors_total", "Failed attempts to start a container.", "code", "container_type"
)
terminations = metrics.counter(
    "kubelet_terminated_containers_total", "Containers that have exited.", "container_type", "exit_code", "reason"
)

_running_pods = metrics.ComputedGauge("kubelet_running_pods", "Pods that have a running sandbox.")
_containers = metrics.ComputedGauge("kubelet_running_containers", "Containers in the runtime.", "container_state")
_desired = metrics.ComputedGauge("kubelet_desired_pods", "Pods that the node is told to run.", "static")
_active = metrics.ComputedGauge("kubelet_active_pods", "Pods that are admitted and have not ended.", "static")
_volumes = metrics.ComputedGauge("volume_manager_total_volumes", "Volumes of pods.", "plugin_name", "state")


def container_type(pod: Pod, name: str) -> str:
    spec = pod["spec"]
    kinds = {
        "init_container": spec.get("initContainers", ()),
        "ephemeral_container": spec.get("ephemeralContainers", ()),
    }
    return next((kind for kind, listed in kinds.items() if any(each["name"] == name for each in listed)), "container")


class SyncTimer:
    """Times a worker's syncs. As in the Go kubelet, a sync includes the work that it sets going."""

    __slots__ = ("_began", "_first")

    def __init__(self) -> None:
        self._began: float | None = None
        self._first = True

    def begin(self, timeline: Timeline) -> None:
        if self._began is None:
            self._began = time.monotonic()
            if self._first:
                _first_sync.observe(time.time() - timeline.seen_at)

    def end(self, operation: str = "sync") -> None:
        if self._began is not None:
            _syncs.labels("create" if self._first else operation).observe(time.monotonic() - self._began)
            self._began, self._first = None, False


def note_running(timeline: Timeline) -> None:
    """All the containers of a pod that this agent started have run."""
    timeline.started_at = now = time.time()
    spent: defaultdict[str, float] = defaultdict(float)
    for stage in timeline.stages():
        spent[stage.kind] += stage.seconds()
    for kind, seconds in spent.items():
        _stages.labels(kind).observe(seconds)
    _start.observe(now - timeline.seen_at)
    _start_total.observe(now - timeline.seen_at)
    _start_sli.observe(max(now - timeline.seen_at - spent["image"], 0))


def watch_index(index: PodIndex) -> None:
    def by_kind(active_only: bool) -> metrics.Samples:
        counts = Counter(is_static(view.pod) for view in index.all() if view.active or not active_only)
        return [(["true"], counts[True]), ([""], counts[False])]

    def by_state() -> metrics.Samples:
        counts = Counter(each.state for view in index.all() for each in view.runtime.containers)
        return [([state.name.lower()], count) for state, count in counts.items()]

    def volumes() -> metrics.Samples:
        active = [view for view in index.all() if view.active]
        actual = Counter(each.plugin for view in active for each in view.volumes.values())
        waiting = sum(
            len(used_volumes(view.pod)) - len(view.volumes) for view in active if view.status.get("phase") == "Pending"
        )
        desired = actual + Counter({"n/a": waiting})
        worlds = (("actual_state_of_world", actual), ("desired_state_of_world", desired))
        return [([plugin, state], count) for state, counts in worlds for plugin, count in counts.items()]

    _running_pods.read_from(lambda: [([], sum(any(s.ready for s in view.runtime.sandboxes) for view in index.all()))])
    _containers.read_from(by_state)
    _desired.read_from(lambda: by_kind(active_only=False))
    _active.read_from(lambda: by_kind(active_only=True))
    _volumes.read_from(volumes)
