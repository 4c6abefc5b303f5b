"""gRPC calls whose messages are dicts, turned into bytes and back by the Rust codec."""

import asyncio
import contextlib
import copy
import functools
import os
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from typing import TypeVar
from urllib.parse import quote

os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")  # read at import; fork handlers would stall subprocesses
os.environ.setdefault("GRPC_VERBOSITY", "NONE")

import grpc
import grpc.aio

from kubelet_rs import _native
from kubelet_rs.model.api import Json
from kubelet_rs.support.yielding import paced

Item = TypeVar("Item")

MAX_MESSAGE = 16 << 20
CODE_NAMES = {str(code.value[0]): code.name for code in grpc.StatusCode}
"""By the text of a `grpc-status` header."""
_OPTIONS = (
    ("grpc.max_receive_message_length", MAX_MESSAGE),
    ("grpc.max_metadata_size", MAX_MESSAGE),  # an error's text may quote a command's whole output
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.min_reconnect_backoff_ms", 5000),  # despite its name, the time that one attempt to connect may take
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),
    ("grpc.enable_channelz", 0),
    ("grpc.http2.bdp_probe", 0),
)


class RpcError(Exception):
    """A failed call. `code` is gRPC's name for the kind of failure, such as NOT_FOUND."""

    def __init__(self, code: str, details: str) -> None:
        super().__init__(f"rpc error: code = {code.title().replace('_', '')} desc = {details}")
        self.code, self.details = code, details

    @property
    def is_outage(self) -> bool:
        """The server is down, or is a containerd that is still reading its state."""
        return self.code == "UNAVAILABLE" or self.details == "server is not initialized yet"


def unix_target(path: str) -> str:
    return f"unix://{quote(os.fsencode(path))}"


@contextlib.contextmanager
def _as_rpc_error() -> Iterator[None]:
    """grpcio ends the calls of a channel that is closed with CancelledError, as if their own tasks were cancelled."""
    try:
        yield
    except grpc.aio.AioRpcError as error:
        raise RpcError(error.code().name, error.details() or "") from None
    except (asyncio.CancelledError, grpc.aio.UsageError) as error:
        if isinstance(error, asyncio.CancelledError) and (task := asyncio.current_task()) and task.cancelling():
            raise
        raise RpcError("CANCELLED", "the connection is closing") from None


class Channel:
    """A connection to `unix://PATH`, a bare socket path, or `HOST:PORT`. It connects on first use, and again."""

    def __init__(self, endpoint: str, *options: tuple[str, str | int]) -> None:
        target = unix_target(endpoint) if endpoint.startswith("/") else endpoint.removeprefix("tcp://")
        local = [("grpc.default_authority", "localhost")] if target.startswith("unix:") else []
        self._channel = grpc.aio.insecure_channel(target, [*_OPTIONS, *local, *options])
        self._methods: dict[str, grpc.aio.UnaryUnaryMultiCallable[bytes, bytes]] = {}

    async def call_raw(self, method: str, request: bytes, timeout: float | None) -> bytes:
        """`method` is the full path, `/package.Service/Method`."""
        with _as_rpc_error():
            if method not in self._methods:
                self._methods[method] = self._channel.unary_unary(method)
            return await self._methods[method](request, timeout=timeout)

    async def call(self, method: str, types: tuple[str, str], request: Json, timeout: float | None) -> Json:
        """`types` names the messages of request and reply."""
        return decode(types[1], await self.call_raw(method, _native.encode(types[0], request), timeout))

    async def stream_raw(self, method: str, request: bytes) -> AsyncGenerator[bytes, None]:
        with _as_rpc_error():
            opener: grpc.aio.UnaryStreamMultiCallable[bytes, bytes] = self._channel.unary_stream(method)
            call = opener(request)
            try:
                async for message in call:
                    yield message
            finally:
                call.cancel()

    async def follow(self, method: str, request: bytes, take: Callable[[bytes], None]) -> None:
        async with contextlib.aclosing(self.stream_raw(method, request)) as messages:
            async for message in messages:
                take(message)

    async def until_connected(self, wanted: bool) -> None:
        """Keep trying to connect. Returns once there is a connection or, if not `wanted`, once there is none."""
        while ((state := self._channel.get_state(try_to_connect=True)) is grpc.ChannelConnectivity.READY) != wanted:
            await self._channel.wait_for_state_change(state)

    async def close(self) -> None:
        await self._channel.close(None)


def decode(message: str, data: bytes) -> Json:
    """A reply that cannot be read is a failed call."""
    try:
        return _native.decode(message, data)
    except ValueError as error:
        raise RpcError("INTERNAL", f"unreadable reply: {error}") from None


async def decode_items(message: str, field: str, data: bytes, item_type: type[Item]) -> AsyncIterator[Item]:
    """As `decode(message, data)[field]`, for a list that grows with the node. Other tasks run meanwhile."""
    try:
        async for piece in paced(_native.split(data, 64)):
            for item in _native.decode(message, piece)[field]:
                yield item
    except ValueError as error:
        raise RpcError("INTERNAL", f"unreadable reply: {error}") from None


@functools.cache
def _codec(schema: str) -> _native.Codec:
    return _native.Codec(schema)


class Service:
    """A service that is not built in. Its schema, a file beside the module `origin`, is read at once and parsed later.

    Each keyword names a method's request and reply, where they are not METHODRequest and METHODResponse.
    """

    def __init__(self, origin: str, schema: str, name: str, **methods: tuple[str, str]) -> None:
        self.name, self._methods = name, methods
        self._package = name.rpartition(".")[0]
        with open(os.path.join(os.path.dirname(origin), schema)) as file:
            self._schema = file.read()

    def renamed(self, name: str) -> "Service":
        """Another version of the service, with the same messages."""
        other = copy.copy(self)
        other.name = name
        return other

    def _message(self, method: str, reply: bool) -> str:
        return f"{self._package}.{self._methods.get(method, (f'{method}Request', f'{method}Response'))[reply]}"

    def encode(self, method: str, value: Json, *, reply: bool = False) -> bytes:
        return _codec(self._schema).encode(self._message(method, reply), value)

    def decode(self, method: str, data: bytes, *, reply: bool = True) -> Json:
        try:
            return _codec(self._schema).decode(self._message(method, reply), data)
        except ValueError as error:
            raise RpcError("INTERNAL", f"unreadable {'reply' if reply else 'request'}: {error}") from None

    async def call(self, channel: Channel, method: str, request: Json, timeout: float | None) -> Json:
        data = await channel.call_raw(f"/{self.name}/{method}", self.encode(method, request), timeout)
        return self.decode(method, data)

    async def stream(self, channel: Channel, method: str, request: Json) -> AsyncIterator[Json]:
        async for data in channel.stream_raw(f"/{self.name}/{method}", self.encode(method, request)):
            yield self.decode(method, data)
