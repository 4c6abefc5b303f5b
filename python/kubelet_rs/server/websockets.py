"""The WebSockets that runtimes do not speak: exec and attach with v5.channel.k8s.io, and port-forward's SPDY tunnel.

Each ends here, and goes on to the runtime as SPDY. One task carries each direction, and reads no faster than it writes.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Coroutine, Sequence

from kubelet_rs.generated.meta import Status
from kubelet_rs.server.calls import Call, HttpError, is_websocket, offered_subprotocols
from kubelet_rs.server.framework import WebSocketResponse
from kubelet_rs.server.runtime_stream import RuntimeStream
from kubelet_rs.server.spdy import SpdyClient
from kubelet_rs.server.splice import upgraded
from kubelet_rs.support import json, metrics

_V5, _TUNNEL = "v5.channel.k8s.io", "SPDY/3.1+portforward.k8s.io"
_CHANNELS = ("stdin", "stdout", "stderr", "error", "resize")
"""By their numbers, which are the first byte of each message."""
_ERROR, _CLOSE = _CHANNELS.index("error"), 255
_MAX_MESSAGE = 32 << 20
_NO_STATUS: Status = {
    "metadata": {},
    "status": "Failure",
    "reason": "InternalError",
    "message": "the runtime ended the stream without a status",
    "code": 500,
}

_requests = metrics.counter(
    "kubelet_websocket_streaming_requests_total", "WebSocket streams that were translated here.", "subresource"
)


def needs_translation(call: Call) -> bool:
    return is_websocket(call.request) and _V5 in offered_subprotocols(call.request)


def is_tunnel(call: Call) -> bool:
    return is_websocket(call.request) and _TUNNEL in offered_subprotocols(call.request)


@contextlib.asynccontextmanager
async def _bridge(
    call: Call, subprotocol: str, location: str, runtime_protocol: str
) -> AsyncIterator[tuple[WebSocketResponse, RuntimeStream]]:
    """The client gets its upgrade only once the runtime has agreed to ours."""
    client = WebSocketResponse(protocols=[subprotocol], compress=False, max_msg_size=_MAX_MESSAGE)
    if not client.can_prepare(call.request).ok:
        raise HttpError(400, "the WebSocket handshake is not valid")
    headers = [("Connection", "Upgrade"), ("Upgrade", "SPDY/3.1"), ("X-Stream-Protocol-Version", runtime_protocol)]
    async with upgraded(location, "POST", headers) as runtime:
        runtime.hand_over(stream := RuntimeStream())
        call.response = client
        call.connection.lift_size_limit()
        await client.prepare(call.request)
        yield client, stream


async def _messages(client: WebSocketResponse) -> AsyncIterator[bytes]:
    async for message in client:
        if isinstance(message.data, bytes | str):
            yield message.data.encode() if isinstance(message.data, str) else message.data


async def _until_either_ends(*directions: Coroutine[None, None, None]) -> None:
    tasks = [asyncio.create_task(each, name="server/stream") for each in directions]
    try:
        for task in (await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED))[0]:
            task.result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def translate(call: Call, subresource: str, location: str, stream_types: Sequence[str]) -> None:
    """`stream_types` are those of stdin, stdout, stderr and resize that the runtime expects."""
    _requests.labels(subresource).inc()
    async with _bridge(call, _V5, location, "v4.channel.k8s.io") as (client, stream):
        runtime = SpdyClient(stream, ["error", *stream_types])

        async def upwards() -> None:
            async for message in _messages(client):
                if len(message) == 2 and message[0] == _CLOSE and message[1] < len(_CHANNELS):
                    await runtime.send(_CHANNELS[message[1]], b"", last=True)
                elif message and message[0] < len(_CHANNELS):
                    await runtime.send(_CHANNELS[message[0]], message[1:])

        async def downwards() -> None:
            first_output = next(name for name in _CHANNELS[1:] if name in (*stream_types, "error"))
            await client.send_bytes(bytes([_CHANNELS.index(first_output)]))  # an empty message says that all is set
            status = b""
            async for name, pieces in runtime.received():
                if name == "error":
                    status += b"".join(pieces)
                else:
                    await client.send_bytes(b"".join([bytes([_CHANNELS.index(name)]), *pieces]))
            await client.send_bytes(bytes([_ERROR]) + (status or json.dumps(_NO_STATUS)))
            await call.connection.delivered()

        await _until_either_ends(upwards(), downwards())


async def tunnel(call: Call, location: str) -> None:
    """The messages are the bytes of a SPDY connection, which are not parsed."""
    _requests.labels("portforward").inc()
    async with _bridge(call, _TUNNEL, location, _TUNNEL.partition("+")[2]) as (client, stream):

        async def upwards() -> None:
            async for message in _messages(client):
                stream.write(message)
                await stream.drain()

        async def downwards() -> None:
            while data := await stream.read():
                await client.send_bytes(data)
            await call.connection.delivered()

        await _until_either_ends(upwards(), downwards())
