"""One listening port and the limits on its connections.

Connections are accepted here, not by the event loop's server, so that one counts from before its TLS handshake. Each
has a task that lives as long as it does. Until a request on it has been let in it is a stranger, and strangers can
crowd out only each other: the oldest makes room, so a flood of silent connections does not lock the API server out.
"""

import asyncio
import contextlib
import errno
import fcntl
import logging
import socket
import ssl
import sys
import termios
import time
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from typing import Any, cast

from kubelet_rs.server.framework import BaseRequest, Server, StreamResponse
from kubelet_rs.support.logging import get_logger
from kubelet_rs.support.tasks import Scope

log = get_logger(__name__)

_TOO_LARGE = b"HTTP/1.1 431 Request Header Fields Too Large\r\nConnection: close\r\nContent-Length: 0\r\n\r\n"
_FLUSH_SECONDS = 30
_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM)

# aiohttp's complaints about a malformed request quote it, and it may hold a token.
_silent = logging.Logger("aiohttp.server", logging.CRITICAL + 1)


@dataclass(frozen=True, slots=True)
class Limits:
    connections: int = 4096
    strangers: int = 256
    stranger_seconds: float = 0.5
    """No stranger is crowded out sooner, so a burst of honest callers waits in the kernel's queue and all get in."""
    request_bytes: int = 1 << 20
    """Head and body. An exec's whole command is in its URL."""
    stranger_request_bytes: int = 64 << 10
    """For a stranger that has shown no client certificate."""
    handshake_seconds: float = 10
    head_seconds: float = 20
    idle_seconds: float = 90
    reuse_seconds: float = 600
    """A client certificate is checked in the handshake, so a connection takes new requests only for this long."""


class Connection(asyncio.Protocol):
    """Stands between a transport and aiohttp's protocol, to enforce the limits and to let a stream take over."""

    transport: asyncio.Transport
    _http: asyncio.Protocol
    """Made after the handshake: one that never gets a connection is left to the garbage collector."""

    def __init__(self, listener: "Listener") -> None:
        self._listener, self._limits = listener, listener.limits
        self._loop = asyncio.get_running_loop()
        self._allowance, self._received = self._limits.stranger_request_bytes, 0
        self._timer: asyncio.TimerHandle | None = None
        self._born, self._idle, self._write_paused = time.monotonic(), False, False
        self.certificate: dict[str, Any] = {}
        """The client's, if the handshake verified one."""
        self.closed: asyncio.Future[None] = self._loop.create_future()

    @property
    def age(self) -> float:
        return time.monotonic() - self._born

    @property
    def worn_out(self) -> bool:
        return self.age > self._limits.reuse_seconds

    async def delivered(self, but: int = 0) -> None:
        """Wait until the client's machine has all but so many of the bytes written. No event tells of that."""
        pause = 0.002
        while not self.transport.is_closing():
            queued = fcntl.ioctl(self.transport.get_extra_info("socket").fileno(), termios.TIOCOUTQ, bytes(4))
            if self.transport.get_write_buffer_size() + int.from_bytes(queued, sys.byteorder) <= but:
                return
            await asyncio.sleep(pause := min(pause * 2, 1))

    def welcome(self) -> None:
        """A request has been let in."""
        self._allowance = self._limits.request_bytes
        self._listener.strangers.pop(self, None)

    def divert(self, protocol: asyncio.Protocol) -> None:
        """From now on the bytes are not HTTP. aiohttp hears only of the connection's end."""
        self._inner = protocol
        protocol.connection_made(self.transport)
        if self._write_paused:
            protocol.pause_writing()

    @contextlib.contextmanager
    def serving(self) -> Iterator[None]:
        self._idle = False
        self._close_in(None)
        try:
            yield
        finally:
            self._idle, self._received = True, 0
            self._close_in(None if self.closed.done() else self._limits.idle_seconds)

    def _close_in(self, seconds: float | None) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None if seconds is None else self._loop.call_later(seconds, self._expire)

    def _expire(self) -> None:
        """The end of the last reply may still be in a buffer, on its way to a slow reader."""
        if self._idle and not self.transport.is_closing():
            self.transport.close()
            self._close_in(_FLUSH_SECONDS)
        else:
            self.transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.certificate = transport.get_extra_info("peercert") or {}
        if self.certificate:
            self._allowance = self._limits.request_bytes
        self._listener.by_transport[transport] = self
        self._close_in(self._limits.head_seconds)
        self._inner = self._http = self._listener.http()
        self._http.connection_made(transport)

    def data_received(self, data: bytes) -> None:
        if self._inner is self._http:
            self._received += len(data)
            if self._received > self._allowance:
                if not self.transport.is_closing():
                    if self._timer:  # else a reply is under way
                        self.transport.write(_TOO_LARGE)
                    self.transport.close()
                return
            if self._idle:
                self._idle = False
                self._close_in(self._limits.head_seconds)
        self._inner.data_received(data)

    def pause_writing(self) -> None:
        self._write_paused = True
        self._inner.pause_writing()

    def resume_writing(self) -> None:
        self._write_paused = False
        self._inner.resume_writing()

    def connection_lost(self, error: Exception | None) -> None:
        self._close_in(None)
        self._listener.by_transport.pop(self.transport, None)
        if not self.closed.done():
            self.closed.set_result(None)
        if self._inner is not self._http:
            self._inner.connection_lost(error)
        self._http.connection_lost(error)


def bind(address: str, port: int) -> socket.socket:
    """Either unspecified address stands for all addresses of both families. Raises OSError."""
    try:
        if address in ("", "0.0.0.0", "::"):
            if socket.has_dualstack_ipv6():
                return socket.create_server(("::", port), family=socket.AF_INET6, backlog=1024, dualstack_ipv6=True)
            address = "0.0.0.0"
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        return socket.create_server((address, port), family=family, backlog=1024)
    except OSError as error:
        raise OSError(error.errno, f"cannot listen on {address} port {port}: {error.strerror}") from None


Respond = Callable[[BaseRequest, Connection], Awaitable[StreamResponse]]


class Listener:
    """`respond` sends the whole reply before it returns, and is cancelled if the client leaves."""

    def __init__(self, port: socket.socket, tls: ssl.SSLContext | None, respond: Respond, limits: Limits) -> None:
        self.socket, self.tls, self._respond, self.limits = port, tls, respond, limits
        self.strangers: dict[Connection, asyncio.Task[None]] = {}
        self.by_transport: dict[asyncio.BaseTransport | None, Connection] = {}
        self._tasks = Scope("connections")
        self.http = Server(
            self._handle,
            handler_cancellation=True,
            logger=_silent,
            access_log=None,
            auto_decompress=False,
            max_line_size=limits.request_bytes,
            max_field_size=limits.request_bytes,
        )
        port.setblocking(False)

    async def run(self) -> None:
        loop, knocked = asyncio.get_running_loop(), asyncio.Event()
        try:
            while True:
                loop.add_reader(self.socket.fileno(), knocked.set)
                await knocked.wait()
                loop.remove_reader(self.socket.fileno())
                knocked.clear()
                while self._crowded() and next(iter(self.strangers)).age < self.limits.stranger_seconds:
                    await asyncio.sleep(0.01)
                try:
                    self._admit(self.socket.accept()[0])
                except OSError as error:
                    if error.errno in _SHORTAGES:
                        log.error("Cannot accept a connection", err=error)
                        await asyncio.sleep(1)
        finally:
            loop.remove_reader(self.socket.fileno())
            self.socket.close()
            await self._tasks.close()

    def _crowded(self) -> bool:
        return len(self.strangers) >= self.limits.strangers

    def _admit(self, link: socket.socket) -> None:
        if self._crowded() or len(self._tasks) >= self.limits.connections:
            log.v(2, "Too many connections", open=len(self._tasks), strangers=len(self.strangers))
            if not self.strangers:
                link.close()
                return
            self.strangers.pop(next(iter(self.strangers))).cancel()
        connection = Connection(self)
        task = self.strangers[connection] = self._tasks.spawn(self._hold(link, connection), "connection")
        task.add_done_callback(lambda _: self.strangers.pop(connection, None))

    async def _hold(self, link: socket.socket, connection: Connection) -> None:
        patience = self.limits.handshake_seconds if self.tls else None
        try:
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 60)
            transport, _ = await asyncio.get_running_loop().connect_accepted_socket(
                lambda: connection, link, ssl=self.tls, ssl_handshake_timeout=patience
            )
        except OSError as error:
            log.v(2, "A TLS handshake failed", err=error)
            return
        try:
            await connection.closed
        finally:
            transport.abort()

    async def _handle(self, request: BaseRequest) -> StreamResponse:
        if not (connection := self.by_transport.get(request.transport)):
            raise ConnectionResetError
        with connection.serving():
            return await self._respond(request, connection)
