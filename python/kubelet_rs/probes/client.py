"""The requests that need more than a raw socket: TLS and host names. Each runs in a task."""

import asyncio
import contextlib
import functools
import ipaddress
import socket
from collections.abc import AsyncIterator, Callable
from typing import cast

import aiohappyeyeballs
from OpenSSL import SSL

from kubelet_rs._native import ReplyError, ReplyParser
from kubelet_rs.probes.http import Redirects, Reply, Request
from kubelet_rs.probes.http2 import Http2Exchange
from kubelet_rs.support.threads import in_own_thread
from kubelet_rs.transport.tls import TlsLayer, set_key_exchanges

_SLICE = 0.2
_NEXT_ADDRESS = 0.3
"""How long one address of a name may take before the next is tried beside it."""
_CLOSING = 1.0
_OP_LEGACY_SERVER_CONNECT = 0x4
_KEY_EXCHANGES = ("X25519", "P-256", "P-384", "P-521", "X25519MLKEM768", "SecP256r1MLKEM768", "SecP384r1MLKEM1024")
"""Go's. A key is made only for the first, unless the server asks: one for ML-KEM would double a probe's cost."""

_lookups: dict[str, asyncio.Task[list[str]]] = {}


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
async def probe_timeout(seconds: float) -> AsyncIterator[None]:
    """A timeout that is counted in slices, so that a stall of the event loop, however long, uses up only one."""
    async with asyncio.timeout(None) as limit:
        countdown = _Countdown(limit, seconds)
        try:
            yield
        finally:
            countdown.timer.cancel()


@functools.cache
def _trusting_context(*protocols: bytes) -> SSL.Context:
    """TLS that accepts any certificate: nothing on the node knows who signs a pod's."""
    context = SSL.Context(SSL.TLS_CLIENT_METHOD)
    context.set_min_proto_version(SSL.TLS1_2_VERSION)
    # Older servers need more than OpenSSL allows by default, and those that choose DHE often have too small a group.
    context.set_cipher_list(b"DEFAULT:!kDHE:@SECLEVEL=0")
    context.set_options(_OP_LEGACY_SERVER_CONNECT)
    set_key_exchanges(context, _KEY_EXCHANGES)  # an OpenSSL without ML-KEM starts with X25519 anyway
    if protocols:
        context.set_alpn_protos(list(protocols))
    return context


@functools.lru_cache(4096)
def _as_address(host: str) -> str | None:
    try:
        return str(ipaddress.ip_address(host))
    except ValueError:
        return None


def _look_up(host: str) -> list[str]:
    try:
        return [str(entry[4][0]) for entry in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)]
    except ValueError as error:
        raise OSError(f"invalid host {host!r}: {error}") from None


async def _addresses(host: str) -> list[str]:
    """Each name has a thread. In the event loop's few, one pod's dead name server would fail others' probes."""
    if host not in _lookups:
        _lookups[host] = asyncio.create_task(in_own_thread(_look_up, host), name="probes/lookup")
        _lookups[host].add_done_callback(lambda _: _lookups.pop(host))
    return await asyncio.shield(_lookups[host])


async def _dial(host: str, port: int, protocol: asyncio.Protocol) -> asyncio.Transport:
    loop = asyncio.get_running_loop()
    if address := _as_address(host):
        return (await loop.create_connection(lambda: protocol, address, port))[0]
    kinds = {address: socket.AF_INET6 if ":" in address else socket.AF_INET for address in await _addresses(host)}
    targets = [(family, socket.SOCK_STREAM, 0, "", (address, port)) for address, family in kinds.items()]
    winner = await aiohappyeyeballs.start_connection(targets, happy_eyeballs_delay=_NEXT_ADDRESS)
    return (await loop.create_connection(lambda: protocol, sock=winner))[0]


class _Link(asyncio.Protocol):
    def __init__(self) -> None:
        self.reader = asyncio.StreamReader()
        self.transport: asyncio.Transport | None = None
        """None until the handshake is over."""
        self.is_http2 = False
        self.settled = asyncio.Event()
        self.take: Callable[[bytes], None] = self.reader.feed_data
        self.closing: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport, self.is_http2 = cast(asyncio.Transport, transport), transport.get_extra_info("alpn") == b"h2"
        self.reader.set_transport(transport)
        self.settled.set()

    def data_received(self, data: bytes) -> None:
        self.take(data)

    def connection_lost(self, error: Exception | None) -> None:
        if self.closing:
            self.closing.cancel()
        if error:
            self.reader.set_exception(error)
        else:
            self.reader.feed_eof()
        self.settled.set()


@contextlib.asynccontextmanager
async def connected(
    host: str, port: int, tls: SSL.Context | None = None
) -> AsyncIterator[tuple[_Link, asyncio.Transport]]:
    """It is closed in good order: servers log a reset, and some die of it."""
    loop, link = asyncio.get_running_loop(), _Link()
    protocol = TlsLayer(tls, link, "" if _as_address(host) else host.rstrip(".")) if tls else link
    plain = await _dial(host, port, protocol)
    try:
        await link.settled.wait()
        if not link.transport:
            raise link.reader.exception() or ReplyError("EOF")
        yield link, link.transport
    finally:
        (link.transport or plain).close()
        link.closing = loop.call_later(_CLOSING, plain.abort)


class _Http1Exchange:
    """It parses in the socket's callback, so a reply that comes in many pieces wakes its task only once."""

    def __init__(self, link: _Link) -> None:
        self._parser, self._reader, link.take = ReplyParser(), link.reader, self._take
        self._outcome: Reply | ReplyError | None = None

    def _take(self, data: bytes) -> None:
        if self._outcome is None:
            try:
                self._outcome = Reply(*parts) if (parts := self._parser.feed(data)) else None
            except ReplyError as error:
                self._outcome = error
            if self._outcome is not None:
                self._reader.feed_eof()

    def broken_off(self, why: str) -> Reply | None:
        parts = self._parser.broken_off(why)
        return Reply(*parts) if parts else None

    async def run(self, request: Request, reader: asyncio.StreamReader, writer: asyncio.WriteTransport) -> Reply:
        writer.write(request.encode())
        while self._outcome is None:
            self._take(await reader.read(1 << 16))
        if isinstance(self._outcome, ReplyError):
            raise self._outcome
        return self._outcome


class Fetch:
    """A request and its redirects on the same host. The failure of a body is told in the reply, and not raised."""

    def __init__(self, redirects: Redirects, *, http2: bool) -> None:
        self._redirects = redirects
        self._protocols = (b"h2", b"http/1.1") if http2 else ()
        self._exchange: _Http1Exchange | Http2Exchange | None = None

    async def run(self, timeout: float | None = None) -> Reply:
        """Raises OSError or ReplyError."""
        try:
            async with contextlib.nullcontext() if timeout is None else probe_timeout(timeout):
                while self._redirects.follow(reply := await self._ask(self._redirects.request)):
                    self._exchange = None
                return reply
        except TimeoutError:
            so_far = self._exchange.broken_off("context deadline exceeded") if self._exchange else None
            if so_far is None or so_far.location:
                raise
            return so_far

    async def _ask(self, request: Request) -> Reply:
        tls = _trusting_context(*self._protocols) if request.scheme == "https" else None
        async with connected(request.host, request.port, tls) as (link, writer):
            exchange = self._exchange = Http2Exchange() if link.is_http2 else _Http1Exchange(link)
            try:
                return await exchange.run(request, link.reader, writer)
            except (OSError, ReplyError) as error:
                if reply := exchange.broken_off(str(error)):
                    return reply
                raise
