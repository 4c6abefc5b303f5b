"""The requests that need more than one exchange on a raw socket: TLS, host names, redirects. Each runs in a task."""

import asyncio
import contextlib
import functools
import socket
import ssl
import struct
from collections.abc import AsyncIterator

from kubelet_rs._native import ReplyError
from kubelet_rs.probes.http import Reply, Request, parse_reply

MAX_REQUESTS = 10
_SLICE = 0.2
_RESET_ON_CLOSE = (socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


class _Countdown:
    __slots__ = ("_limit", "timer")

    def __init__(self, limit: asyncio.Timeout, seconds: float) -> None:
        self._limit = limit
        self._wait(seconds)

    def _wait(self, left: float) -> None:
        self.timer = asyncio.get_running_loop().call_later(min(left, _SLICE), self._count, left - _SLICE)

    def _count(self, left: float) -> None:
        if left > 0:
            self._wait(left)
        else:
            self._limit.reschedule(asyncio.get_running_loop().time())


@contextlib.asynccontextmanager
async def patience(seconds: float) -> AsyncIterator[None]:
    """A time-out that is counted in slices, so that a stall of the event loop, however long, uses up only one."""
    async with asyncio.timeout(None) as limit:
        countdown = _Countdown(limit, seconds)
        try:
            yield
        finally:
            countdown.timer.cancel()


@functools.cache
def trusting_context() -> ssl.SSLContext:
    """TLS that accepts any certificate: nothing on the node knows who signs a pod's."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.set_ciphers("DEFAULT")  # Python's own list leaves out suites that older servers need
    return context


@contextlib.asynccontextmanager
async def connected(
    host: str, port: int, tls: bool = False
) -> AsyncIterator[tuple[asyncio.StreamReader, asyncio.StreamWriter]]:
    try:
        reader, writer = await asyncio.open_connection(host, port, ssl=trusting_context() if tls else None)
    except ValueError as error:
        raise OSError(f"invalid host {host!r}: {error}") from None
    try:
        with contextlib.suppress(OSError, AttributeError):  # the peer may have closed it already
            writer.get_extra_info("socket").setsockopt(*_RESET_ON_CLOSE)
        yield reader, writer
    finally:
        writer.transport.abort()


async def _exchange(request: Request) -> Reply:
    async with connected(request.host, request.port, request.scheme == "https") as (reader, writer):
        writer.write(request.encode())
        received, reply = b"", None
        while reply is None:
            data = await reader.read(16384)
            received += data
            reply = parse_reply(received, not data)
        return reply


async def fetch(request: Request, reply: Reply | None = None) -> Reply:
    """Follow redirects on the same host, starting from `reply` if the request has one. Raises OSError or ReplyError."""
    for _ in range(MAX_REQUESTS):
        reply = reply or await _exchange(request)
        following = request.follow(reply.location) if reply.location else None
        if following is None:
            return reply
        request, reply = following, None
    raise ReplyError(f"stopped after {MAX_REQUESTS} redirects")
