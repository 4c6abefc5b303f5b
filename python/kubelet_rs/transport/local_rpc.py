"""gRPC on a unix socket, over our own HTTP/2, for the calls that every pod makes.

grpcio passes each call through its threads, which costs several times the CPU. Here a reply is taken in the socket's
callback. A reply counts only if it is whole and ends in the status OK: a list cut short would say that pods are gone.
"""

import asyncio
import functools
import math
import re
import time
from collections.abc import Callable
from urllib.parse import unquote

from kubelet_rs.transport.exchange import Carrier, Exchange, Fields, TransportError
from kubelet_rs.transport.http2 import Http2Connection
from kubelet_rs.transport.intake import Intake
from kubelet_rs.transport.pool import Pool
from kubelet_rs.transport.rpc import CODES, MAX_MESSAGE, Channel, RpcError

_PREFIX = 5
"""Before each message: whether it is compressed, and its size."""
_FIELDS = (("content-type", "application/grpc"), ("te", "trailers"), ("user-agent", "kubelet-rs"))
_MOST_UNITS = 99_999_999


class Messages:
    """Cuts the body of a reply into its messages."""

    __slots__ = ("_in_message", "_lacking", "_parts", "_take")

    def __init__(self, take: Callable[[bytes], None]) -> None:
        self._take, self._in_message, self._lacking = take, False, _PREFIX
        self._parts: list[bytes] = []

    @property
    def cut_short(self) -> bool:
        return self._in_message or bool(self._parts)

    def feed(self, data: bytes) -> None:
        """Raises RpcError."""
        at = 0
        while len(data) - at >= self._lacking:
            self._parts.append(data[at : (at := at + self._lacking)])
            whole, self._parts = b"".join(self._parts), []
            if self._in_message:
                self._in_message, self._lacking = False, _PREFIX
                self._take(whole)
            elif whole[0]:
                raise RpcError("INTERNAL", "the reply is compressed, which was not asked for")
            elif (size := int.from_bytes(whole[1:])) > MAX_MESSAGE:
                raise RpcError("RESOURCE_EXHAUSTED", f"received message larger than max ({size} vs. {MAX_MESSAGE})")
            else:
                self._in_message, self._lacking = True, size
        if at < len(data):
            self._parts.append(data[at:])
            self._lacking -= len(data) - at


@functools.lru_cache(maxsize=32)
def _fields(timeout: float) -> Fields:
    milliseconds = max(math.ceil(timeout * 1000), 1)
    text = f"{milliseconds}m" if milliseconds <= _MOST_UNITS else f"{min(math.ceil(timeout / 60), _MOST_UNITS)}M"
    return (*_FIELDS, ("grpc-timeout", text))


def _check_status(exchange: Exchange) -> None:
    trailer = exchange.trailer or {}
    code = CODES.get(trailer.get(b"grpc-status", b""))
    if code is None or (code == "OK" and exchange.status != 200):
        raise RpcError("INTERNAL", f"the reply, with HTTP status {exchange.status}, has no valid gRPC status")
    if code != "OK":
        raise RpcError(code, unquote(trailer.get(b"grpc-message", b"").decode(errors="replace")))


class LocalChannel:
    """A call that finds no connection makes one, and is never repeated."""

    def __init__(self, path: str) -> None:
        self._pool = Pool(functools.partial(_connect, path))

    async def call_raw(self, method: str, request: bytes, timeout: float) -> bytes:
        """`method` is the full path, `/package.Service/Method`."""
        replies: list[bytes] = []

        def take(reply: bytes) -> None:
            if replies:
                raise RpcError("INTERNAL", "the reply has more than one message")
            replies.append(reply)

        deadline = time.monotonic() + timeout
        try:
            async with asyncio.timeout(timeout):
                await self._exchange(method, _fields(timeout), request, take, deadline)
        except TimeoutError:
            raise _too_late() from None
        if not replies:
            raise RpcError("INTERNAL", "the reply has no message")
        return replies[0]

    async def follow(self, method: str, request: bytes, take: Callable[[bytes], None]) -> None:
        """Returns when the server ends the stream. An exception in `take` ends it too, and is raised here."""
        await self._exchange(method, _FIELDS, request, take, math.inf)

    async def _exchange(
        self, method: str, fields: Fields, request: bytes, take: Callable[[bytes], None], deadline: float
    ) -> None:
        messages = Messages(take)
        exchange = Exchange("POST", method, fields, len(request).to_bytes(_PREFIX) + request, messages.feed)
        try:
            await self._pool.send(exchange)
        except TransportError as error:  # a server breaks a call off at its deadline, and may do so before our timer
            raise _too_late() if time.monotonic() >= deadline else RpcError("UNAVAILABLE", str(error)) from None
        _check_status(exchange)
        if messages.cut_short:
            raise RpcError("INTERNAL", "the reply is cut short")


def cheapest_channel(endpoint: str) -> LocalChannel | Channel:
    """grpcio takes whatever is not plainly a socket's path, such as an abstract socket or a URL with escapes."""
    plain = re.fullmatch(r"(?:unix://)?(/[^%?#]*)", endpoint)
    return LocalChannel(plain[1]) if plain else Channel(endpoint)


def _too_late() -> RpcError:
    return RpcError("DEADLINE_EXCEEDED", "context deadline exceeded")


async def _connect(path: str) -> Carrier:
    connection = Http2Connection("localhost", local=True)
    try:
        await asyncio.get_running_loop().create_unix_connection(lambda: Intake(connection), path)
    except OSError as error:
        raise TransportError(f"cannot connect to {path}: {error.strerror or error}") from None
    return connection
