"""The client's side of an HTTP/1.1 connection, for a server or load balancer that has no HTTP/2.

It carries one request at a time. The parser is a generator that is resumed whenever bytes arrive. There are no pings
in this version, so the kernel's keep-alive finds a dead peer.
"""

import asyncio
import socket
from collections.abc import Generator
from typing import cast

from kubelet_rs.transport.exchange import Exchange, TransportError

IDLE_TIMEOUT = 25.0
_MAX_LINE = 1 << 16
_KEEP_ALIVE = ((socket.TCP_KEEPIDLE, 25), (socket.TCP_KEEPINTVL, 5), (socket.TCP_USER_TIMEOUT, 40_000))


class Http1Connection(asyncio.Protocol):
    """A Carrier."""

    def __init__(self, authority: str) -> None:
        self.closed = False
        self._authority = authority
        self._buffer = bytearray()
        self._exchange: Exchange | None = None
        self._parser: Generator[None] | None = None
        self._reusable = True
        self._ends_at_close = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        if sock := transport.get_extra_info("socket"):
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for option, value in _KEEP_ALIVE:
                sock.setsockopt(socket.IPPROTO_TCP, option, value)
        self._rest()

    def _rest(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(IDLE_TIMEOUT, self.close, "the connection is idle")

    def connection_lost(self, exc: Exception | None) -> None:
        if self._exchange and self._ends_at_close and not exc:
            self._exchange.finish()
        self.close(f"the connection was lost: {exc}" if exc else "the server closed the connection")

    def has_room(self) -> bool:
        return not (self.closed or self._exchange or self._transport.is_closing())

    def start(self, exchange: Exchange) -> int:
        self._timer.cancel()
        self._exchange, self._parser = exchange, self._parse(exchange)
        fields = (("host", self._authority), ("content-length", len(exchange.body)), *exchange.fields)
        head = "".join(f"{name}: {value}\r\n" for name, value in fields)
        self._transport.write(f"{exchange.method} {exchange.path} HTTP/1.1\r\n{head}\r\n".encode() + exchange.body)
        return 0

    def end(self, number: int) -> None:
        self._exchange = None
        if self._parser or self._buffer or not self._reusable:
            self.close("the request was given up")
        elif not self.closed:
            self._rest()

    def retire(self) -> None:
        self._reusable = False
        if not self._exchange or self._exchange.sink:
            self.close("the connection is being replaced")

    def close(self, cause: str) -> None:
        if not self.closed:
            self.closed = True
            self._timer.cancel()
            self._transport.abort()
            if self._exchange:
                self._exchange.fail(TransportError(cause))

    def data_received(self, data: bytes) -> None:
        self._buffer += data
        try:
            if not self._parser:
                raise ValueError("a reply came unasked")
            next(self._parser)
        except StopIteration:
            self._parser = None
        except ValueError as error:
            self.close(f"the server broke the HTTP/1.1 protocol: {error}")

    def _line(self) -> Generator[None, None, str]:
        while (end := self._buffer.find(b"\n")) < 0:
            if len(self._buffer) > _MAX_LINE:
                raise ValueError("a line is too long")
            yield
        line = self._buffer[:end].decode("latin-1").strip()
        del self._buffer[: end + 1]
        return line

    def _fields(self) -> Generator[None, None, dict[str, str]]:
        fields: dict[str, str] = {}
        while line := (yield from self._line()):
            name, _, value = line.lower().partition(":")
            fields[name] = value.strip()
            if len(fields) > 1000:
                raise ValueError("the header is too large")
        return fields

    def _pass_on(self, exchange: Exchange, size: int) -> Generator[None]:
        if size < 0:
            raise ValueError("a length is negative")
        while size:
            while not self._buffer:
                yield
            piece = bytes(self._buffer[:size])
            del self._buffer[: len(piece)]
            size -= len(piece)
            exchange.receive(piece)

    def _parse(self, exchange: Exchange) -> Generator[None]:
        while True:
            version, status, *_ = (yield from self._line()).split()
            fields = yield from self._fields()
            if int(status) >= 200:
                break
        exchange.status, exchange.retry_after = int(status), fields.get("retry-after", "")
        self._reusable &= version == "HTTP/1.1" and fields.get("connection") != "close"
        if "chunked" in fields.get("transfer-encoding", ""):
            while size := int((yield from self._line()).partition(";")[0], 16):
                yield from self._pass_on(exchange, size)
                yield from self._line()
            yield from self._fields()
        elif "content-length" in fields:
            yield from self._pass_on(exchange, int(fields["content-length"]))
        elif exchange.status not in (204, 304):
            self._ends_at_close = True
            yield from self._pass_on(exchange, 1 << 62)
        exchange.finish()
