"""One HTTP request and its reply, and what a connection of either version must do for it."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

Headers = tuple[tuple[str, str], ...]

WINDOW = 4 << 20
"""How far a server may get ahead of the reader of one reply."""


class TransportError(Exception):
    """No complete reply came. With `unsent`, the server is known not to have acted, so any request may be repeated."""

    def __init__(self, message: str, *, unsent: bool = False) -> None:
        super().__init__(message)
        self.unsent = unsent


@dataclass(frozen=True, slots=True, repr=False)
class Request:
    method: str
    target: str
    headers: Headers = ()
    body: bytes = b""
    urgent: bool = False
    """It goes first when requests wait for a connection."""
    endless: bool = False
    """A watch: it is broken off, not waited for, when its connection is replaced."""

    def with_headers(self, *more: tuple[str, str]) -> "Request":
        return Request(self.method, self.target, self.headers + more, self.body, self.urgent, self.endless)


class Reply:
    """A connection puts in what arrives, and one task takes it out. `on_read` lets the server send more."""

    def __init__(self, request: Request, on_read: Callable[["Reply"], None]) -> None:
        self.request, self._on_read = request, on_read
        self.status, self.headers = 0, dict[bytes, bytes]()
        self.unread = bytearray()
        self._ended = False
        self._error: TransportError | None = None
        self._news = asyncio.Event()

    async def read(self) -> bytes:
        """More of the body, or nothing at its end. `status` and `headers` are set by then. Raises TransportError."""
        while not self.unread and not self._ended:
            self._news.clear()
            await self._news.wait()
        if not self.unread and self._error:
            raise self._error
        data, self.unread = bytes(self.unread), bytearray()
        self._on_read(self)
        return data

    def receive(self, data: bytes) -> None:
        if not self._ended:
            self.unread += data
            self._news.set()

    def end(self, error: TransportError | None = None) -> None:
        if not self._ended:
            self._ended, self._error = True, error
            self._news.set()


class Connection(Protocol):
    @property
    def closed(self) -> bool: ...

    @property
    def capacity(self) -> int:
        """How many requests it carries at a time."""

    def has_room(self) -> bool: ...

    def send(self, request: Request) -> Reply:
        """`release` must follow, whatever the outcome."""

    def release(self, reply: Reply) -> None:
        """Breaks the request off, unless it has ended."""

    def retire(self) -> None:
        """Take no more requests, break off the endless ones, and close after the rest."""

    def close(self, cause: str) -> None: ...
