"""One HTTP request and its reply, and what a connection of either version must do for it."""

import asyncio
from collections.abc import Callable
from typing import Protocol

Fields = tuple[tuple[str, str], ...]
Sink = Callable[[bytes], None]

MAX_BODY = 1 << 30


class TransportError(Exception):
    """No complete reply came. With `unsent`, the server is known not to have acted, so any request may be repeated."""

    def __init__(self, message: str, *, unsent: bool = False) -> None:
        super().__init__(message)
        self.unsent = unsent


class Exchange:
    """With a `sink`, the body of a 200 reply is handed over piece by piece, straight from the socket's callback."""

    __slots__ = (
        "_parts",
        "_size",
        "body",
        "done",
        "fields",
        "method",
        "path",
        "retry_after",
        "sink",
        "status",
        "trailer",
    )

    def __init__(self, method: str, path: str, fields: Fields, body: bytes = b"", sink: Sink | None = None) -> None:
        self.method, self.path, self.fields, self.body, self.sink = method, path, fields, body, sink
        self.status = 0
        self.retry_after = ""
        self.trailer: dict[bytes, bytes] | None = None
        """What is wanted of the header that ended the reply, if one did."""
        self.done: asyncio.Future[bytes] = asyncio.get_running_loop().create_future()
        self._parts: list[bytes] = []
        self._size = 0

    async def reply(self) -> bytes:
        try:
            return await self.done
        except Exception:  # it holds frames that hold this exchange, so keeping it would make a cycle
            self.done = self.done.get_loop().create_future()
            self.done.cancel()
            raise

    def receive(self, data: bytes) -> None:
        if self.done.done():
            return
        if self.sink and self.status == 200:
            try:
                self.sink(data)
            except Exception as error:  # it belongs to this request's owner, not to the shared connection
                self.fail(error)
            return
        self._parts.append(data)
        self._size += len(data)
        if self._size > MAX_BODY:
            self.fail(TransportError("the reply is too large"))

    def finish(self) -> None:
        if not self.status:
            self.fail(TransportError("the reply has no status"))
        elif not self.done.done():
            self.done.set_result(b"".join(self._parts))
        self._parts.clear()

    def fail(self, error: Exception) -> None:
        if not self.done.done():
            self.done.set_exception(error)


class Carrier(Protocol):
    """A connection."""

    @property
    def closed(self) -> bool: ...
    def has_room(self) -> bool: ...
    def start(self, exchange: Exchange) -> int:
        """Send the request. Returns a number for `end`, which must follow whatever the outcome."""

    def end(self, number: int) -> None: ...
    def retire(self) -> None:
        """Take no more requests, break off the endless ones, and close after the rest."""

    def close(self, cause: str) -> None: ...
