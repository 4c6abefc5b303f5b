"""The node's heartbeat. It has a task of its own and skips the rate limit, so it queues behind nothing."""

import asyncio
import time

from kubelet_rs.apiserver.client import ApiClient, ApiError
from kubelet_rs.apiserver.paths import ApiPath
from kubelet_rs.generated.coordination import Lease, LeaseSpec
from kubelet_rs.generated.meta import OwnerReference
from kubelet_rs.model.views import NodeView
from kubelet_rs.support.backoff import Backoff, jitter
from kubelet_rs.support.clock import format_micro_time
from kubelet_rs.support.logging import get_logger

log = get_logger(__name__)

HEARTBEAT_TIMEOUT = 10.0
_NAMESPACE = "kube-node-lease"


async def _renew(client: ApiClient, name: str, uid: str, seconds: int, timeout: float) -> None:
    owner: OwnerReference = {"apiVersion": "v1", "kind": "Node", "name": name, "uid": uid}
    spec: LeaseSpec = {
        "holderIdentity": name,
        "leaseDurationSeconds": seconds,
        "renewTime": format_micro_time(time.time()),
    }
    lease: Lease = {"metadata": {"name": name, "ownerReferences": [owner]}, "spec": spec}
    path = ApiPath(Lease, name, _NAMESPACE)
    try:
        await client.patch(path, lease, kind="merge", timeout=timeout, urgent=True, whole=False)
    except ApiError as error:
        if error.status != 404:
            raise
        await client.post(ApiPath(Lease, namespace=_NAMESPACE), lease, timeout=timeout, urgent=True, whole=False)


async def keep_lease(client: ApiClient, node: NodeView, seconds: int, timeout: float = HEARTBEAT_TIMEOUT) -> None:
    """Renews it four times in each of its lengths, while the Node exists."""
    backoff = Backoff(0.2, min(seconds / 4, 5))
    failing = False
    while True:
        try:
            if node.uid:
                await _renew(client, node.name, node.uid, seconds, min(seconds, timeout))
        except ApiError as error:
            if not failing:
                log.error("Cannot renew the node's lease; trying again", err=error)
            failing = True
            if error.reason == "Timeout":
                client.heartbeat_timed_out()
            await backoff.sleep()
        else:
            failing = False
            backoff.reset()
            await asyncio.sleep(jitter(seconds / 4, 0.04))
