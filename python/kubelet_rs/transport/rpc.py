"""gRPC calls whose messages are dicts, turned into bytes and back by the Rust codec."""

import os
from collections.abc import AsyncIterator

os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")  # read at import; fork handlers would stall subprocesses
os.environ.setdefault("GRPC_VERBOSITY", "NONE")

import grpc
import grpc.aio

from kubelet_rs import _native
from kubelet_rs.model.api import Json

MAX_MESSAGE = 16 << 20
_OPTIONS = (
    ("grpc.max_receive_message_length", MAX_MESSAGE),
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


def _translate(error: grpc.aio.AioRpcError) -> RpcError:
    return RpcError(error.code().name, error.details() or "")


class Channel:
    """A connection to `unix://PATH`, a bare socket path, or `HOST:PORT`. It connects on first use, and again."""

    def __init__(self, endpoint: str, *options: tuple[str, str | int]) -> None:
        target = f"unix://{endpoint}" if endpoint.startswith("/") else endpoint.removeprefix("tcp://")
        local = [("grpc.default_authority", "localhost")] if target.startswith("unix:") else []
        self._channel = grpc.aio.insecure_channel(target, [*_OPTIONS, *local, *options])
        self._methods: dict[str, grpc.aio.UnaryUnaryMultiCallable[bytes, bytes]] = {}

    async def call_raw(self, method: str, request: bytes, timeout: float | None) -> bytes:
        """`method` is the full path, `/package.Service/Method`."""
        if method not in self._methods:
            self._methods[method] = self._channel.unary_unary(method)
        try:
            return await self._methods[method](request, timeout=timeout)
        except grpc.aio.AioRpcError as error:
            raise _translate(error) from None

    async def call(self, method: str, types: tuple[str, str], request: Json, timeout: float | None) -> Json:
        """`types` names the messages of request and reply."""
        return decode(types[1], await self.call_raw(method, _native.encode(types[0], request), timeout))

    async def stream_raw(self, method: str, request: bytes) -> AsyncIterator[bytes]:
        opener: grpc.aio.UnaryStreamMultiCallable[bytes, bytes] = self._channel.unary_stream(method)
        call = opener(request)
        try:
            async for message in call:
                yield message
        except grpc.aio.AioRpcError as error:
            raise _translate(error) from None
        finally:
            call.cancel()

    async def close(self) -> None:
        await self._channel.close(None)


def decode(message: str, data: bytes) -> Json:
    """A reply that cannot be read is a failed call."""
    try:
        return _native.decode(message, data)
    except ValueError as error:
        raise RpcError("INTERNAL", f"unreadable reply: {error}") from None
