"""Keeps one mirror pod in the API server for each static pod. No static pod ever waits for this loop."""

import asyncio
from collections.abc import Callable, Sequence

from kubelet_rs.apiserver.client import ApiClient, ApiError
from kubelet_rs.apiserver.paths import ApiPath
from kubelet_rs.generated.core import Pod
from kubelet_rs.generated.meta import ObjectMeta, OwnerReference
from kubelet_rs.model.pods import MIRROR, annotation, is_static, uid_of
from kubelet_rs.model.views import NodeView
from kubelet_rs.pods.index import Index, Name, name_of
from kubelet_rs.pods.status.writer import delete_from_api
from kubelet_rs.pods.worker import Worker
from kubelet_rs.support import metrics
from kubelet_rs.support.backoff import Backoff
from kubelet_rs.support.logging import get_logger
from kubelet_rs.support.tasks import Waker

log = get_logger(__name__)

_count = metrics.ComputedGauge("kubelet_mirror_pods", "Mirror pods of this node.")


def _name(pod: Pod) -> Name:
    return pod["metadata"]["namespace"], pod["metadata"]["name"]


class Mirrors:
    def __init__(self, client: ApiClient | None, node: NodeView, index: Index, all_heard: Callable[[], bool]) -> None:
        self._client, self._node, self._index, self._all_heard = client, node, index, all_heard
        self._mirrors: dict[Name, Pod] = {}
        self._listed = False
        self._waker = Waker()
        _count.read_from(lambda: [([], len(self._mirrors))])

    def look_again(self) -> None:
        self._waker.wake()

    def replace(self, mirrors: Sequence[Pod]) -> None:
        present = set(map(uid_of, mirrors))
        for gone in [each for each in self._mirrors.values() if uid_of(each) not in present]:
            self.delete(gone)
        for mirror in mirrors:
            self.put(mirror)
        self._listed = True
        self.look_again()

    def put(self, mirror: Pod) -> None:
        old, self._mirrors[_name(mirror)] = self._mirrors.get(_name(mirror)), mirror
        if old and uid_of(old) != uid_of(mirror):
            self._index.mirrored.pop(uid_of(old), None)
        self.connect(_name(mirror))
        if old is None or uid_of(old) != uid_of(mirror) or "deletionTimestamp" in mirror["metadata"]:
            self.look_again()

    def delete(self, mirror: Pod) -> None:
        self._index.mirrored.pop(uid_of(mirror), None)
        if (known := self._mirrors.get(_name(mirror))) and uid_of(known) == uid_of(mirror):
            del self._mirrors[_name(mirror)]
            self.connect(_name(mirror))
            self.look_again()

    def connect(self, name: Name) -> None:
        """Let the static pod of this name write its status to its mirror."""
        mirror = self._mirrors.get(name)
        for worker in self._index.static_named(name):
            ours = mirror is not None and not worker.removed and annotation(mirror, MIRROR) == worker.uid
            worker.mirrored_by(mirror if ours else None)
            if mirror and ours:
                self._index.mirrored[uid_of(mirror)] = worker.uid

    async def run(self) -> None:
        backoff, pause = Backoff(0.2, 10), None
        while True:
            await self._waker.wait(pause)
            if not (self._client and self._listed):
                continue
            statics = (worker for worker in self._index.workers.values() if is_static(worker.pod))
            names = {*self._mirrors, *map(name_of, statics)}
            settled = all(await asyncio.gather(*(self._reconcile(self._client, name) for name in names)))
            pause = None if settled else backoff.next()
            if settled:
                backoff.reset()

    async def _reconcile(self, client: ApiClient, name: Name) -> bool:
        """An old pod keeps its mirror until it has stopped."""
        workers, mirror = self._index.static_named(name), self._mirrors.get(name)
        owner = next((each for each in workers if each.has_turn and not (each.removed and each.stopped)), None)
        try:
            if mirror:
                # A worker that has just been made has had no chance to take its turn.
                awaited = any(each.uid == annotation(mirror, MIRROR) and not each.removed for each in workers)
                outdated = annotation(mirror, MIRROR) != owner.uid if owner else self._all_heard() and not awaited
                if outdated or "deletionTimestamp" in mirror["metadata"]:
                    await delete_from_api(client, mirror)
            elif owner and not owner.removed:
                if self._node.uid is None:
                    return False
                await self._create(client, owner, self._node.uid)
        except ApiError as error:
            if error.status != 409:
                log.v(0 if error.status else 2, "Cannot update a mirror pod", pod="/".join(name), err=error)
            return False
        return True

    async def _create(self, client: ApiClient, worker: Worker, node_uid: str) -> None:
        meta = worker.pod["metadata"]
        owner: OwnerReference = {
            "apiVersion": "v1",
            "kind": "Node",
            "name": self._node.name,
            "uid": node_uid,
            "controller": True,
        }
        metadata: ObjectMeta = {
            "name": meta["name"],
            "labels": meta.get("labels", {}),
            "annotations": meta["annotations"] | {MIRROR: worker.uid},
            "ownerReferences": [owner],
        }
        body: Pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": worker.pod["spec"]}
        await client.post(ApiPath(Pod, namespace=meta["namespace"]), body, whole=False)
