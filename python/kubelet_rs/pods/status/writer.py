"""Keeps one pod's status in the API server equal to the newest one reported.

Each pod has at most one write in flight, so its writes stay in order and merge. What to write is decided at the last
moment, against what the watch last showed, so another writer's change is put right.
"""

import asyncio
import math
import time
from collections.abc import Mapping
from typing import cast

from kubelet_rs.apiserver.client import ApiClient, ApiError
from kubelet_rs.apiserver.paths import ApiPath
from kubelet_rs.generated.core import Pod, PodStatus
from kubelet_rs.generated.meta import DeleteOptions
from kubelet_rs.model.api import Json, resource_version
from kubelet_rs.model.pods import full_name, uid_of
from kubelet_rs.pods.status.patch import acceptable, after_patch, status_patch
from kubelet_rs.support import metrics
from kubelet_rs.support.backoff import Backoff
from kubelet_rs.support.logging import get_logger
from kubelet_rs.support.priority_semaphore import PrioritySemaphore
from kubelet_rs.support.tasks import Scope, Waker

log = get_logger(__name__)

_seconds = metrics.histogram(
    "kubelet_pod_status_sync_duration_seconds",
    "Time from a new status to its arrival in the API server.",
    buckets=(0.01, 0.05, 0.1, 0.5, 1, 5, 10, 20, 30, 45, 60),
)


async def delete_from_api(client: ApiClient, pod: Pod) -> None:
    """This very pod, and not a later one of its name. Raises ApiError, unless it is gone already."""
    meta = pod["metadata"]
    options: DeleteOptions = {"gracePeriodSeconds": 0, "preconditions": {"uid": meta["uid"]}}
    try:
        await client.delete(ApiPath(Pod, meta["name"], meta["namespace"]), options, whole=False)
    except ApiError as error:
        if error.status not in (404, 409):
            raise


class StatusWriter:
    __slots__ = (
        "_client",
        "_due",
        "_echo",
        "_slots",
        "_tasks",
        "_waker",
        "_wanted",
        "_writer",
        "_written_as",
        "has_had_target",
        "target",
    )

    def __init__(self, client: ApiClient | None, tasks: Scope, slots: PrioritySemaphore) -> None:
        self._client, self._tasks, self._slots = client, tasks, slots
        self.target: Pod | None = None
        """The object to write to, which for a static pod is its mirror."""
        self.has_had_target = False
        self._wanted: PodStatus | None = None
        self._written_as = ""
        """The version of the pod that the wanted status was written as."""
        self._echo: Pod | None = None
        """What the API server made of the wanted status. It may drop fields, and asking again would not help."""
        self._due = math.inf
        self._waker = Waker()
        self._writer: asyncio.Task[None] | None = None

    def compact(self, status: PodStatus) -> PodStatus:
        """The API server's copy of a status, made of the reported one's parts where it agrees. That saves memory."""
        ours: Mapping[str, object] = self._wanted or {}
        return cast(
            PodStatus, {key: mine if (mine := ours.get(key)) == value else value for key, value in status.items()}
        )

    def aim(self, target: Pod | None) -> None:
        """The object as the watch shows it, or None once it is gone."""
        if (
            target
            and self.target
            and uid_of(target) == uid_of(self.target)
            and resource_version(target) < resource_version(self.target)
        ):
            return
        self.target = target
        self.has_had_target |= target is not None
        if target is None:
            self._waker.wake()
        self._note_echo()
        self._write_within(0 if self._writer is None else math.inf)

    def _note_echo(self) -> None:
        if self.target and self.target["metadata"].get("resourceVersion") == self._written_as and self._patch():
            self._echo = self.target

    def report(self, status: PodStatus, delay: float = 0.0) -> None:
        """With a `delay`, a status that is about to be outdated waits for the one that follows it."""
        if status != self._wanted:
            self._wanted, self._written_as, self._echo = status, "", None
        elif self._writer is None:
            return
        self._write_within(delay)

    def _patch(self) -> Json | None:
        target, echo = self.target, self._echo
        if not (self._client and target and self._wanted):
            return None
        if echo and uid_of(echo) == uid_of(target) and echo["status"] == target["status"]:
            return None
        return status_patch(acceptable(self._wanted, target), target["status"])

    def _write_within(self, delay: float) -> None:
        if self._writer is None and self._patch():
            self._writer, self._due = self._tasks.spawn(self._write(), "status"), math.inf
        if (due := time.monotonic() + delay) < self._due:
            self._due = due
            self._waker.wake()

    @property
    def behind(self) -> bool:
        """The API server lacks the newest status."""
        return self._writer is not None

    def hurry(self) -> None:
        """The newest status waits no longer for one to follow it."""
        self._write_within(0)

    async def flush(self) -> None:
        """Returns once the API server has the newest status, or no longer has the pod."""
        self.hurry()
        if self._writer:
            await asyncio.wait([self._writer])

    async def delete_pod(self) -> None:
        """Once the API server has its last status. Raises ApiError."""
        await self.flush()
        if self._client and self.target:
            await delete_from_api(self._client, self.target)

    async def _write(self) -> None:
        backoff, began = Backoff(0.2, 5), time.monotonic()
        try:
            while (target := self.target) and self._patch():
                if 0 < (left := self._due - time.monotonic()) < math.inf:
                    await self._waker.wait(left)
                    continue
                try:
                    async with self._slots.slot():
                        sent = await self._send()
                except ApiError as error:
                    # If the pod is gone or another has its name, the watch is about to say so, and that ends the wait.
                    log.v(
                        2 if error.status in (0, 404) else 0,
                        "Cannot update a pod's status",
                        pod=full_name(target),
                        err=error,
                    )
                    until = time.monotonic() + backoff.next()
                    while self.target and (left := until - time.monotonic()) > 0:
                        await self._waker.wait(left)
                    self._due = 0
                    continue
                if sent:
                    _seconds.observe(time.monotonic() - began)
                began = time.monotonic()
        finally:
            self._writer = None

    async def _send(self) -> bool:
        """Write the newest status, if that is still needed. Raises ApiError."""
        if not (self._client and (target := self.target) and (wanted := self._wanted) and (patch := self._patch())):
            return False
        self._due, meta = math.inf, target["metadata"]
        path = ApiPath(Pod, meta["name"], meta["namespace"], "status")
        status = after_patch(acceptable(wanted, target), target["status"])
        body = {"metadata": {"uid": meta["uid"]}, "status": patch}
        version = (await self._client.patch(path, body, whole=False))["metadata"]["resourceVersion"]
        self._written_as = version if wanted is self._wanted else ""
        # Until the watch shows that version, the server is taken to have stored what it was sent.
        written: Pod = {**target, "metadata": meta | {"resourceVersion": version}, "status": status}
        if (
            self.target
            and uid_of(self.target) == meta["uid"]
            and resource_version(written) > resource_version(self.target)
        ):
            self.target = written
        else:
            self._note_echo()
        return True
