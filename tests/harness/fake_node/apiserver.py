"""An API server for pods, behind `ApiClient`. It patches and validates a status by the real server's rules."""

import asyncio
import copy
import itertools
import json
import time

from harness.fake_node.clock import check_alive
from harness.pod_rules import can_restart_all, containers_of, entries, restarts
from kubelet_rs.apiserver.client import ApiError
from kubelet_rs.support.clock import format_time

_MERGE_KEYS = {"conditions": "type", "podIPs": "ip", "hostIPs": "ip", "resourceClaimStatuses": "name"}


def merged(old, patch):
    """A strategic merge patch, as far as a pod's status needs one."""
    result = dict(old)
    for key, value in patch.items():
        if key.startswith("$"):
            continue
        if value is None:
            result.pop(key, None)
        elif isinstance(value, dict):
            result[key] = merged(old.get(key) or {}, value)
        elif key in _MERGE_KEYS and {"$patch": "replace"} not in value:
            items = {each[_MERGE_KEYS[key]]: each for each in old.get(key, ())}
            for each in value:
                name = each[_MERGE_KEYS[key]]
                items[name] = None if each.get("$patch") == "delete" else merged(items.get(name) or {}, each)
            result[key] = list(filter(None, items.values()))
        else:
            result[key] = [each for each in value if each != {"$patch": "replace"}] if key in _MERGE_KEYS else value
    return result


def faults(spec, old, new):
    """Why the API server would refuse to go from one status to the other."""
    if "qosClass" in old and old["qosClass"] != new.get("qosClass"):
        yield "qosClass is immutable"
    if new.get("podIPs") and new["podIPs"][0]["ip"] != new.get("podIP"):
        yield "podIP must be the first of podIPs"
    if len({":" in each["ip"] for each in new.get("podIPs", ())}) < len(new.get("podIPs", ())):
        yield "podIPs may have one address of each family"
    for name, entry in entries(old).items():
        ended, after, container = (
            entry["state"].get("terminated"),
            entries(new).get(name),
            containers_of(spec).get(name),
        )
        if not ended or not after or "terminated" in after["state"]:
            continue
        free = spec["restartPolicy"] == "Always" or can_restart_all(spec)
        if not (container and (free or restarts(spec, container, ended["exitCode"]))):
            yield f"{name} may not be transitioned to non-terminated state"


class FakeApiServer:
    def __init__(self, chance):
        self._chance, self._uids = chance, itertools.count(1)
        self.pods, self.down = {}, False
        self.history = []
        """Each event, whose place is its resourceVersion less one."""
        self.refusals = []
        self._changed = asyncio.Event()

    def store(self, pod, kind="MODIFIED"):
        pod["metadata"]["resourceVersion"] = str(len(self.history) + 1)
        self.pods[pod["metadata"]["name"]] = pod
        if kind == "DELETED":
            del self.pods[pod["metadata"]["name"]]
        self.history.append({"type": kind, "object": copy.deepcopy(pod)})
        self._changed.set()
        self._changed = asyncio.Event()

    def create(self, pod):
        pod = copy.deepcopy(pod) | {"status": {"phase": "Pending"}}
        uid, created = f"{next(self._uids):032x}", format_time(time.time())
        pod["metadata"] |= {"namespace": "default", "uid": uid, "generation": 1, "creationTimestamp": created}
        self.store(pod, "ADDED")
        return pod

    def set_status(self, name, **fields):
        """As a controller or the scheduler would."""
        self.pods[name]["status"] = self.pods[name]["status"] | fields
        self.store(self.pods[name])

    def edit(self, name, change):
        change(self.pods[name]["spec"])
        self.pods[name]["metadata"]["generation"] += 1
        self.store(self.pods[name])

    def remove(self, name, grace):
        pod = self.pods[name]
        grace = 0 if pod["status"]["phase"] in ("Succeeded", "Failed") else grace
        pod["metadata"] |= {"deletionTimestamp": format_time(time.time() + grace), "deletionGracePeriodSeconds": grace}
        self.store(pod, "MODIFIED" if grace else "DELETED")

    # The client.

    async def _travel(self):
        await asyncio.sleep(self._chance.choice((0.001, 0.01, 0.1)))
        check_alive()
        if self.down:
            raise ApiError(0, "Unreachable", "connection refused")

    async def _reply(self, value):
        value = copy.deepcopy(value)
        await self._travel()
        return value

    def _find(self, path, uid, conflict):
        if (pod := self.pods.get(path.name)) is None:
            raise ApiError(404, "NotFound", "not found")
        if uid != pod["metadata"]["uid"]:
            raise ApiError(conflict, "Conflict", "another pod has this name", ["metadata.uid"])
        return pod

    async def list_page(self, path, **_):
        await self._travel()
        items = list(self.pods.values()) if path.resource == "pods" else []
        return await self._reply({"metadata": {"resourceVersion": str(len(self.history))}, "items": items})

    async def stream(self, path, sink, **_):
        seen = int(dict(path._options)["resourceVersion"])
        while True:
            await self._travel()
            changed, events = self._changed, self.history[seen:] if path.resource == "pods" else []
            seen += len(events)
            for event in events:
                await sink(json.dumps(event).encode() + b"\n")
            await changed.wait()

    async def post(self, path, body, **_):
        await self._travel()
        if body["metadata"]["name"] in self.pods:
            raise ApiError(409, "AlreadyExists", "already exists")
        return await self._reply(self.create(body))

    async def patch(self, path, patch, **_):
        await self._travel()
        pod = self._find(path, patch["metadata"]["uid"], 422)
        status = merged(pod["status"], json.loads(json.dumps(patch["status"])))
        if found := list(faults(pod["spec"], pod["status"], status)):
            self.refusals += found
            raise ApiError(422, "Invalid", "; ".join(found))
        if status != pod["status"]:
            pod["status"] = status
            self.store(pod)
        return await self._reply({"metadata": pod["metadata"]})

    async def delete(self, path, options, **_):
        await self._travel()
        self._find(path, options["preconditions"]["uid"], 409)
        self.remove(path.name, options["gracePeriodSeconds"])
        return await self._reply({})
