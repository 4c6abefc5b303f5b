"""Events on their way to the API server.

Recording only appends to a bounded queue. One task sends them in order, after a short delay that keeps them out of the
way of the work that they describe. Those of a pod that is gone yield to the others, and are dropped first.
"""

import asyncio
import math
import time
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field

from kubelet_rs.apiserver.client import ApiClient, ApiError
from kubelet_rs.apiserver.paths import ApiPath
from kubelet_rs.config.settings import Config
from kubelet_rs.generated.core import Event
from kubelet_rs.support.backoff import Backoff, TokenBucket
from kubelet_rs.support.clock import format_time
from kubelet_rs.support.events import Subject
from kubelet_rs.support.logging import get_logger
from kubelet_rs.support.packed_queue import PackedQueue
from kubelet_rs.support.singleflight import ExpiringCache
from kubelet_rs.support.tasks import Waker

log = get_logger(__name__)

DELAY = 0.3
_MOST_KEPT = _MOST_OBJECTS = 4096
_MOST_SERIES = 64  # for each object
_ATTEMPTS = 12
_BURST, _REFILL_SECONDS = 25, 300  # for each object and type
_SIMILAR, _SIMILAR_SECONDS = 10, 600
_EVENT_LIFE = 3600


@dataclass(slots=True, eq=False)
class Series:
    """One Event object, and the repeats that it counts."""

    subject: Subject
    kind: str
    reason: str
    message: str
    first_nanos: int
    last: float = 0
    count: int = 0
    annotations: dict[str, str] | None = None
    created: bool = False
    queued: bool = False

    @property
    def name(self) -> str:
        return f"{self.subject.name[:236].rstrip('.-')}.{self.first_nanos:x}"


@dataclass(slots=True)
class _History:
    """The events of one object."""

    series: ExpiringCache[Series] = field(default_factory=lambda: ExpiringCache(_MOST_SERIES))
    similar: ExpiringCache[tuple[str, ...]] = field(default_factory=lambda: ExpiringCache(_MOST_SERIES))
    allowances: dict[str, TokenBucket] = field(default_factory=dict)


class Correlator:
    """Counts repeats, folds many similar events into one, and silences an object that has too many."""

    def __init__(self) -> None:
        self._objects: ExpiringCache[_History] = ExpiringCache(_MOST_OBJECTS)
        self._nanos = 0

    def observe(self, subject: Subject, kind: str, reason: str, message: str) -> Series | None:
        """The series that needs writing, if any."""
        source = subject.uid if subject.kind == "Pod" else (subject.kind, subject.namespace, subject.name, subject.uid)
        history = self._objects.get(source) or _History()
        self._objects.put(source, history, _BURST * _REFILL_SECONDS)

        group = (kind, reason)
        messages = history.similar.get(group) or ()
        messages = messages if message in messages else (*messages, message)
        history.similar.put(group, messages[1 - _SIMILAR :], _SIMILAR_SECONDS)
        key: object = (kind, reason, subject.field_path, message)
        if len(messages) >= _SIMILAR:
            key, message = group, f"(combined from similar events): {message}"

        self._nanos = max(time.time_ns(), self._nanos + 1)  # it makes the name unique
        series = history.series.get(key) or Series(subject, kind, reason, message, self._nanos)
        series.message, series.last, series.count = message, time.time(), series.count + 1
        history.series.put(key, series, _EVENT_LIFE)

        if kind not in history.allowances:
            history.allowances[kind] = TokenBucket(1 / _REFILL_SECONDS, _BURST)
        return series if not series.queued and history.allowances[kind].try_take() else None

    def forget(self, pod_uid: str) -> list[Series]:
        """Returns the series that it had."""
        history = self._objects.get(pod_uid)
        self._objects.discard(pod_uid)
        return history.series.values() if history else []


class _Backlog:
    """The series that wait to be written. Pods can come and go faster than that, so those of the gone are packed."""

    def __init__(self) -> None:
        self._due: OrderedDict[Series, float] = OrderedDict()
        self._packed = PackedQueue()

    def __len__(self) -> int:
        return len(self._due) + len(self._packed)

    def add(self, series: Series) -> None:
        if len(self) >= _MOST_KEPT:
            dropped = self._unpack() if self._packed else self.take()[0]
            dropped.queued = False
            log.v(2, "Too many events are waiting; dropping an old one", reason=dropped.reason)
        series.queued = True
        self._due[series] = time.monotonic() + DELAY

    def take(self) -> tuple[Series, float]:
        """The next one, and when it is due. Packed ones go whenever no other is due."""
        if self._packed and next(iter(self._due.values()), math.inf) > time.monotonic():
            return self._unpack(), 0
        return self._due.popitem(last=False)

    def pack(self, final: list[Series]) -> None:
        for one in sorted(filter(self._due.__contains__, final), key=self._due.__getitem__):
            del self._due[one]
            self._packed.add(
                (*one.subject,),
                one.kind,
                one.reason,
                one.message,
                one.first_nanos,
                one.last,
                one.count,
                one.annotations,
            )

    def _unpack(self) -> Series:
        subject, *rest = self._packed.take()
        series = Series(Subject(*subject), *rest)
        series.created = series.count > 1  # its first write may have been in flight; a wrong guess costs one request
        return series


def event_object(series: Series, node: str, node_uid: str | None) -> Event:
    subject, notes = series.subject, series.annotations
    return {
        "metadata": {"name": series.name, "annotations": notes} if notes else {"name": series.name},
        "involvedObject": {
            "apiVersion": "v1",
            "kind": subject.kind,
            "namespace": subject.namespace,
            "name": subject.name,
            "uid": (node_uid if subject.kind == "Node" else None) or subject.uid,
            "fieldPath": subject.field_path,
            "resourceVersion": subject.resource_version,
        },
        "type": series.kind,
        "reason": series.reason,
        "firstTimestamp": format_time(series.first_nanos / 1e9),
        "lastTimestamp": format_time(series.last),
        "count": series.count,
        "message": series.message,
        "eventTime": None,
        "source": {"component": "kubelet", "host": node},
        "reportingComponent": "kubelet",
        "reportingInstance": node,
    }


class EventSink:
    """A Recorder."""

    def __init__(self, client: ApiClient, config: Config) -> None:
        self._client, self._node = client, config.node_name
        self.node_uid: Callable[[], str | None] = lambda: None
        """Until the Node has one, its events carry its name in its place. kubectl finds both."""
        self._limit = TokenBucket(config.event_record_qps, config.event_burst)
        self._correlator = Correlator()
        self._backlog = _Backlog()
        self._waker = Waker()

    def normal(self, subject: Subject, reason: str, message: str) -> None:
        self._record(subject, "Normal", reason, message)

    def warning(self, subject: Subject, reason: str, message: str, annotations: dict[str, str] | None = None) -> None:
        self._record(subject, "Warning", reason, message, annotations)

    def forget(self, pod_uid: str) -> None:
        """The pod is gone. Its events that still wait are sent."""
        self._backlog.pack(self._correlator.forget(pod_uid))

    def _record(
        self, subject: Subject, kind: str, reason: str, message: str, annotations: dict[str, str] | None = None
    ) -> None:
        log.v(3, "Event", object=f"{subject.namespace}/{subject.name}", type=kind, reason=reason, message=message)
        series = self._correlator.observe(subject, kind, reason, message.encode(errors="replace").decode())
        if series:
            series.annotations = annotations
            self._backlog.add(series)
            self._waker.wake()

    async def run(self) -> None:
        while True:
            while not self._backlog:
                await self._waker.wait()
            series, due = self._backlog.take()
            if (wait := due - time.monotonic()) > 0:
                await asyncio.sleep(wait)
            await self._limit.take()
            series.queued = False
            await self._deliver(series)

    async def _deliver(self, series: Series) -> None:
        backoff = Backoff(1, 10)
        for attempt in range(1, _ATTEMPTS + 1):
            try:
                await self._write(series)
            except ApiError as error:
                # Any other refusal may be one namespace's own, as by its webhook, and must not hold up the rest.
                if error.status in (0, 429, 503) and attempt < _ATTEMPTS:
                    await backoff.sleep()
                    continue
                if error.status != 404 and "being terminated" not in error.message:  # its namespace is going
                    log.warning("Dropping an event", object=series.subject.name, reason=series.reason, err=error)
            return

    async def _write(self, series: Series) -> None:
        name, namespace = series.name, series.subject.namespace or "default"
        news = {"count": series.count, "lastTimestamp": format_time(series.last), "message": series.message}
        if series.created:
            try:
                await self._client.patch(ApiPath(Event, name, namespace), news, kind="merge", urgent=True, whole=False)
                return
            except ApiError as error:
                if error.status != 404:
                    raise
        try:
            event = event_object(series, self._node, self.node_uid())
            await self._client.post(ApiPath(Event, namespace=namespace), event, urgent=True, whole=False)
        except ApiError as error:
            if error.status != 409:  # an earlier attempt did arrive
                raise
        series.created = True
