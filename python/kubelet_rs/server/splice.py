"""Joins a client's connection to the runtime's streaming server. What flows through, SPDY or WebSocket, is not parsed.

Bytes move in protocol callbacks. When one side's write buffer fills, the other side is not read, so a stream holds a
few buffers however slow its reader is.
"""

import asyncio
import contextlib
import ssl
from collections.abc import AsyncIterator, Iterable
from typing import cast
from urllib.parse import urlsplit

from kubelet_rs._native import ReplyError, ReplyParser
from kubelet_rs.probes.http import Reply
from kubelet_rs.server.calls import TOKEN_SUBPROTOCOL, Call, HttpError, offered_subprotocols
from kubelet_rs.server.runtime_stream import left_unread

_CONNECT_TIMEOUT = 30.0
_PASSED_ON = (
    "connection",
    "upgrade",
    "origin",
    "user-agent",
    "x-stream-protocol-version",
    "sec-websocket-key",
    "sec-websocket-version",
    "sec-websocket-extensions",
)


class _End(asyncio.Protocol):
    """Writes what it receives to its peer."""

    transport: asyncio.Transport

    def __init__(self) -> None:
        self.peer: _End | None = None
        self.lost: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def _open_peer(self) -> asyncio.Transport | None:
        return self.peer.transport if self.peer and not self.peer.transport.is_closing() else None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if peer := self._open_peer():
            peer.write(data)

    def pause_writing(self) -> None:
        if peer := self._open_peer():
            peer.pause_reading()

    def resume_writing(self) -> None:
        if peer := self._open_peer():
            peer.resume_reading()

    def connection_lost(self, error: Exception | None) -> None:
        self.resume_writing()
        if not self.lost.done():
            self.lost.set_result(None)


class RuntimeEnd(_End):
    """Keeps what it receives until it has a peer."""

    def __init__(self) -> None:
        super().__init__()
        self.received, self._parser = b"", ReplyParser()
        self.reply: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()

    def data_received(self, data: bytes) -> None:
        if self.peer:
            super().data_received(data)
        else:
            self.received += data
            self._parse(data)

    def connection_lost(self, error: Exception | None) -> None:
        for data in left_unread(self.transport, error):
            self.data_received(data)
        super().connection_lost(error)
        self._parse(b"")

    def hand_over(self, protocol: asyncio.Protocol) -> None:
        """`protocol` gets all that follows the head of the reply."""
        protocol.connection_made(self.transport)
        protocol.data_received(self.received.partition(b"\r\n\r\n")[2])
        if self.lost.done():
            protocol.connection_lost(None)
        else:
            self.transport.set_protocol(protocol)

    def _parse(self, data: bytes) -> None:
        if not self.reply.done():
            try:
                if parts := self._parser.feed(data):
                    self.reply.set_result(Reply(*parts))
            except ReplyError as error:
                self.reply.set_exception(error)


def _trusting_context() -> ssl.SSLContext:
    """A runtime signs its streaming server's certificate itself."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


@contextlib.asynccontextmanager
async def upgraded(location: str, method: str, headers: Iterable[tuple[str, str]]) -> AsyncIterator[RuntimeEnd]:
    """A connection to the runtime's streaming server, which has agreed to the upgrade. Raises HttpError."""
    url, runtime = urlsplit(location), RuntimeEnd()
    tls = _trusting_context() if url.scheme == "https" else None
    fields = "".join(
        f"{name}: {value}\r\n" for name, value in (("Host", url.netloc), ("Content-Length", "0"), *headers)
    )
    request = f"{method} {url.path}{url.query and f'?{url.query}'} HTTP/1.1\r\n{fields}\r\n"
    transport = None
    try:
        try:
            async with asyncio.timeout(_CONNECT_TIMEOUT):
                transport, _ = await asyncio.get_running_loop().create_connection(
                    lambda: runtime, url.hostname or "localhost", url.port or (443 if tls else 80), ssl=tls
                )
            transport.write(request.encode(errors="surrogateescape"))
            reply = await runtime.reply
        except (OSError, ValueError, ReplyError) as error:
            cause = str(error) or ("timed out" if isinstance(error, TimeoutError) else type(error).__name__)
            raise HttpError(502, f"error dialing the runtime's streaming server at {url.netloc}: {cause}") from None
        if reply.status != 101:
            text = reply.body.decode(errors="replace") or f"the runtime's streaming server answered {reply.status}"
            raise HttpError(reply.status if reply.status >= 400 else 502, text)
        yield runtime
    finally:
        runtime.reply.cancel()
        if transport:
            transport.close()  # sends what is left of the client's input


async def splice(call: Call, location: str) -> None:
    """Pass an upgrade request on to `location`. Unless the runtime agrees to it, no byte of the client's gets there.

    Only what the handshake needs is passed on; the caller's token is not.
    """
    headers = [(name, value) for name, value in call.request.headers.items() if name.lower() in _PASSED_ON]
    if offered := [each for each in offered_subprotocols(call.request) if not each.startswith(TOKEN_SUBPROTOCOL)]:
        headers.append(("Sec-WebSocket-Protocol", ", ".join(offered)))
    async with upgraded(location, call.request.method, headers) as runtime:
        client = runtime.peer = _End()
        client.peer = runtime
        call.connection.divert(client)
        client.transport.write(runtime.received)
        await runtime.lost
        # Closing while the client still sends (pings, say) would reset the connection, and lose the output's end.
        await call.connection.delivered()
        client.transport.close()
        await client.lost  # aiohttp must not write a reply of its own; it cancels this handler now
        raise ConnectionResetError
