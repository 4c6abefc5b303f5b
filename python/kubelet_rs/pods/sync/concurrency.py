"""The order in which pods start and stop when many want to at once."""

import contextlib
import math
import os
import time
import weakref
from collections.abc import AsyncIterator

from kubelet_rs.generated.core import Pod
from kubelet_rs.model.pods import is_critical
from kubelet_rs.pods.explain.timeline import Timeline
from kubelet_rs.support.priority_semaphore import PrioritySemaphore

Slot = contextlib.AbstractAsyncContextManager[None]

_HEAD_START = 600.0
_FIRST_READINGS = 8
_WIDEST = 64
"""The runtime has one database, and the kernel one lock each for mounts, cgroups and links, however many the CPUs."""


def default_width(cpus: int) -> int:
    return min(2 * cpus + 2, _WIDEST)


def rank(pod: Pod, timeline: Timeline) -> float:
    """Pods go as they came, critical ones with a head start. One that fails comes anew, so that it starves no other."""
    arrival = max((note.at for note in timeline.errors.values()), default=timeline.seen_at)
    return arrival - _HEAD_START * is_critical(pod)


class _StartQueue:
    """A namespace can fill all slots but a spare one, so one tenant's wave of pods does not hold up another's pod."""

    def __init__(self, width: int) -> None:
        self._width, self._node = width, PrioritySemaphore(width + 1)
        self._namespaces = weakref.WeakValueDictionary[str, PrioritySemaphore]()

    @contextlib.asynccontextmanager
    async def slot(self, pod: Pod, place: float, timeline: Timeline) -> AsyncIterator[None]:
        own = self._namespaces.setdefault(pod["metadata"]["namespace"], PrioritySemaphore(self._width))
        async with contextlib.AsyncExitStack() as slots:
            news = (own.full or self._node.full) and all(stage.kind != "queue" for stage in timeline.open)
            with timeline.stage("queue") if news else contextlib.nullcontext():
                for queue in (own, self._node):
                    await slots.enter_async_context(queue.slot(place))
            yield


class Queues:
    def __init__(self, width: int = 0) -> None:
        """A `width` of 0 follows the number of CPUs."""
        width = width or default_width(os.cpu_count() or 1)
        self._sandboxes, self._containers = _StartQueue(width), _StartQueue(width)
        self._stops = PrioritySemaphore(width)
        self._removals = PrioritySemaphore(width // 16 + 1)
        self._first_readings = PrioritySemaphore(_FIRST_READINGS, idle=None)

    def sandbox_slot(self, pod: Pod, timeline: Timeline) -> Slot:
        """A pod takes one for its first volumes and one for its sandbox, which so comes before later pods' volumes.

        That keeps the mount table short, and the runtime reads and copies all of it for each sandbox and container.
        """
        return self._sandboxes.slot(pod, rank(pod, timeline), timeline)

    def container_slot(self, pod: Pod, timeline: Timeline) -> Slot:
        """For starts and resizes, as they ask. By their pods' age, old ones that keep crashing would starve the new."""
        return self._containers.slot(pod, time.monotonic() - _HEAD_START * is_critical(pod), timeline)

    def stop_slot(self, pod: Pod, *, failed_before: bool) -> Slot:
        """For a sandbox. A drain holds up no eviction and no new sandbox, and a stop that failed holds up no other."""
        return self._stops.slot(2 if failed_before else int("deletionTimestamp" in pod["metadata"]))

    @contextlib.asynccontextmanager
    async def removal_slot(self) -> AsyncIterator[None]:
        """Pods that have yet to stop go first."""
        async with self._removals.slot(), self._stops.slot(math.inf):
            yield

    def first_reading_slot(self, pod: Pod, timeline: Timeline, *, leaving: bool) -> Slot:
        """Thousands at once would hold up every other call to the runtime. A new pod may wait for one that leaves."""
        return self._first_readings.slot(-math.inf if leaving else rank(pod, timeline))
