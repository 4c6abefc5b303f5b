"""Tells the cluster about this node's drivers: the CSINode, and the Node's topology labels and node-id annotation.

One write is in flight at a time. What cannot be written now, the loop writes later. Drivers that an earlier kubelet
has listed stay listed, since they are about to register again.
"""

import asyncio
from typing import NamedTuple

from kubelet_rs.apiserver.client import ApiClient, ApiError
from kubelet_rs.apiserver.paths import ApiPath
from kubelet_rs.generated.core import Node
from kubelet_rs.generated.meta import ObjectMeta, OwnerReference
from kubelet_rs.generated.storage import CSINode, CSINodeDriver
from kubelet_rs.model.api import Json
from kubelet_rs.plugins.errors import PluginError
from kubelet_rs.support import json
from kubelet_rs.support.backoff import Backoff
from kubelet_rs.support.logging import get_logger
from kubelet_rs.support.tasks import Waker
from kubelet_rs.volumes.attachment import ReportingNode
from kubelet_rs.volumes.csi.migration import MIGRATED_PLUGINS

log = get_logger(__name__)

_NODE_ID, _MIGRATED = "csi.volume.kubernetes.io/nodeid", "storage.alpha.kubernetes.io/migrated-plugins"
_REFUSED = (400, 403, 422)


class NodeInfo(NamedTuple):
    node_id: str
    limit: int
    topology: dict[str, str]

    def entry(self, name: str) -> CSINodeDriver:
        entry: CSINodeDriver = {"name": name, "nodeID": self.node_id, "topologyKeys": sorted(self.topology) or None}
        if self.limit > 0:
            entry["allocatable"] = {"count": min(self.limit, 2**31 - 1)}
        return entry


def _node_ids(node: Node) -> dict[str, object]:
    try:
        ids = json.loads(node["metadata"].get("annotations", {}).get(_NODE_ID) or "{}")
    except ValueError:
        ids = None
    if not isinstance(ids, dict):
        log.warning("The Node's annotation is not a JSON object, and is replaced", annotation=_NODE_ID)
    return ids if isinstance(ids, dict) else {}


def node_changes(node: Node, drivers: dict[str, NodeInfo | None]) -> Json:
    """A merge patch for the Node's metadata. Labels outlast their driver, since volumes' affinities refer to them."""
    old, labels = _node_ids(node), node["metadata"].get("labels", {})
    ids = {name: old[name] for name in old.keys() - drivers.keys()}
    ids |= {name: info.node_id for name, info in drivers.items() if info}
    text = json.dumps_sorted(ids).decode() if ids else None
    lacking = {
        key: value for each in drivers.values() if each for key, value in each.topology.items() if key not in labels
    }
    return ({"annotations": {_NODE_ID: text}} if ids != old else {}) | ({"labels": lacking} if lacking else {})


class CsiNodeUpdater:
    def __init__(self, client: ApiClient, node: ReportingNode) -> None:
        self._client, self._node = client, node
        self._drivers: dict[str, NodeInfo | None] = {}
        """None for one that has gone."""
        self._lock, self._waker, self._owner = asyncio.Lock(), Waker(), ""
        node.on_change(self._node_changed)

    def _node_changed(self) -> None:
        if self._node.uid and self._node.uid != self._owner:
            self._owner = self._node.uid
            self._waker.wake()

    async def add(self, name: str, info: NodeInfo) -> None:
        """Raises PluginError if the cluster will not have it."""
        others = (each.topology for other, each in self._drivers.items() if each and other != name)
        for labels in (self._node.current()["metadata"].get("labels", {}), *others):
            for key, value in info.topology.items():
                if labels.get(key, value) != value:
                    raise PluginError(f'topology value collision: the label {key} is "{labels[key]}", not "{value}"')
        before, self._drivers[name] = self._drivers.get(name), info
        try:
            refusals = await self._write()
        except ApiError:
            self._waker.wake()
            return
        if refusal := refusals.get(name):
            self._drivers[name] = before
            self._waker.wake()
            raise PluginError(f"the API server refuses the driver's node ID or topology: {refusal}")

    def set_limit(self, name: str, limit: int) -> None:
        if (info := self._drivers.get(name)) and info.limit != limit:
            self._drivers[name] = info._replace(limit=limit)
            self._waker.wake()

    def remove(self, name: str) -> None:
        self._drivers[name] = None
        self._waker.wake()

    async def run(self) -> None:
        backoff, problem = Backoff(0.1, 30), ""
        while True:
            await self._waker.wait(backoff.next() if problem else None)
            try:
                if refusals := await self._write():
                    if (text := "; ".join(f"{name}: {why}" for name, why in refusals.items())) != problem:
                        log.error("The API server refuses a CSI driver's node ID or topology", err=text)
                    problem = text
                else:
                    problem = ""
                    backoff.reset()
            except ApiError as error:
                if str(error) != problem and error.status != 409:
                    log.error("Cannot tell the cluster about CSI drivers; trying again", err=error)
                problem = str(error)

    async def _write(self) -> dict[str, ApiError]:
        """Returns the drivers that the API server refuses. They do not keep the others out."""
        async with self._lock:
            return await self._write_or_split(dict(self._drivers)) if self._node.uid else {}

    async def _write_or_split(self, drivers: dict[str, NodeInfo | None]) -> dict[str, ApiError]:
        path, refusals = ApiPath(Node, self._node.name), dict[str, ApiError]()
        try:
            if drivers and (changes := node_changes(await self._client.get(path), drivers)):
                await self._client.patch(path, {"metadata": changes}, kind="merge", whole=False)
            await self._write_csi_node(drivers)
        except ApiError as error:
            if error.status not in _REFUSED or not drivers:
                raise
            if len(drivers) == 1:
                return dict.fromkeys(drivers, error)
            for name, info in drivers.items():
                refusals |= await self._write_or_split({name: info})
        return refusals

    async def _write_csi_node(self, drivers: dict[str, NodeInfo | None]) -> None:
        name, path = self._node.name, ApiPath(CSINode, self._node.name)
        owners = [OwnerReference(apiVersion="v1", kind="Node", name=name, uid=self._node.uid or "")]
        wanted = [info.entry(driver) for driver, info in drivers.items() if info]
        try:
            found = await self._client.get(path)
        except ApiError as error:
            if error.status != 404:
                raise
            meta: ObjectMeta = {"name": name, "ownerReferences": owners, "annotations": {_MIGRATED: MIGRATED_PLUGINS}}
            await self._client.post(ApiPath(CSINode), CSINode(metadata=meta, spec={"drivers": wanted}), whole=False)
            return
        listed, meta = found["spec"].get("drivers") or [], found["metadata"]
        ours = any(owner["uid"] == self._node.uid for owner in meta.get("ownerReferences", ()))
        kept = [each for each in listed if each in wanted or (ours and each["name"] not in drivers)]
        entries = kept + [each for each in wanted if each not in kept]
        meta = meta | {"annotations": meta.get("annotations", {}) | {_MIGRATED: MIGRATED_PLUGINS}}
        if not ours:
            meta["ownerReferences"] = owners
        if (meta, entries) == (found["metadata"], listed):
            return
        try:
            await self._client.put(path, found | {"metadata": meta, "spec": {"drivers": entries}}, whole=False)
        except ApiError as error:
            if error.status != 422 or kept == listed:
                raise
            # Of an entry, only the limit can be changed. Otherwise it must be removed and added again.
            found = await self._client.put(path, found | {"metadata": meta, "spec": {"drivers": kept}})
            await self._client.put(path, found | {"spec": {"drivers": entries}}, whole=False)
