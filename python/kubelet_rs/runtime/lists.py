"""Listing sandboxes and containers, even when the whole list is larger than a reply may be."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable

from kubelet_rs.model.api import Json
from kubelet_rs.model.runtime import State
from kubelet_rs.runtime.cri import Cri
from kubelet_rs.runtime.labels import POD_UID
from kubelet_rs.runtime.records import Listing, to_listings
from kubelet_rs.transport.rpc import RpcError, decode_items

READ_TIMEOUT = 30.0
KnownPods = Callable[[], Awaitable[Iterable[str]]]

# In the order of a life, so that one which moves on between two calls is in the later reply.
_STATES = {
    "ListPodSandbox": ("SANDBOX_READY", "SANDBOX_NOTREADY"),
    "ListContainers": tuple(state.value for state in (State.CREATED, State.RUNNING, State.UNKNOWN, State.EXITED)),
}


async def _if_it_fits(cri: Cri, method: str, wanted: Json | None) -> bytes | None:
    try:
        return await cri.call_raw(method, wanted and {"filter": wanted})
    except RpcError as error:
        if error.code != "RESOURCE_EXHAUSTED":
            raise
        return None


async def _list(cri: Cri, method: str, known: KnownPods) -> bytes:
    """Replies joined end to end are one valid reply."""
    if (whole := await _if_it_fits(cri, method, None)) is not None:
        return whole
    parts = []
    for state in _STATES[method]:
        wanted = {"state": {"state": state}}
        if (part := await _if_it_fits(cri, method, wanted)) is not None:
            parts.append(part)
            continue
        for uid in await known():
            parts.append(await _if_it_fits(cri, method, wanted | {"label_selector": {POD_UID: uid}}) or b"")
    return b"".join(parts)


async def list_everything(cri: Cri, known: KnownPods) -> tuple[bytes, bytes]:
    """Raw replies for sandboxes and containers. `known` gives pods to ask for one by one, as a last resort."""
    return await _list(cri, "ListPodSandbox", known), await _list(cri, "ListContainers", known)


async def decode_listings(sandboxes: bytes, containers: bytes) -> dict[str, Listing]:
    return to_listings(
        [each async for each in decode_items("runtime.v1.ListPodSandboxResponse", "items", sandboxes)],
        [each async for each in decode_items("runtime.v1.ListContainersResponse", "containers", containers)],
    )


async def list_pod(cri: Cri, uid: str) -> Listing:
    request = {"filter": {"label_selector": {POD_UID: uid}}}
    replies = await asyncio.gather(*(cri.call_raw(method, request, timeout=READ_TIMEOUT) for method in _STATES))
    return (await decode_listings(*replies)).get(uid) or Listing()
