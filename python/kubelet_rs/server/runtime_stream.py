"""The connection to the runtime's streaming server, once it is upgraded.

It is read in few, large pieces, since each piece costs a wake-up and the same Python code whatever its size.
"""

import asyncio
import contextlib
import os
from collections import deque
from collections.abc import Iterator
from typing import cast

_BULK, _FULL = 16 << 10, 240 << 10
_GATHER_SECONDS = 0.001


def left_unread(transport: asyncio.Transport, error: Exception | None) -> Iterator[bytes]:
    """For `connection_lost`. A command that exits with input unread resets the connection, but its output counts."""
    if error and not transport.get_extra_info("ssl_object"):
        with contextlib.suppress(OSError):
            while data := os.read(transport.get_extra_info("socket").fileno(), _FULL):
                yield data


class RuntimeStream(asyncio.Protocol):
    def __init__(self) -> None:
        self._pieces: deque[bytes] = deque()
        self._unread, self._is_flowing, self._is_lost = 0, False, False
        self._news, self._writable = asyncio.Event(), asyncio.Event()
        self._writable.set()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if data:
            self._pieces.append(data)
            self._unread += len(data)
            self._news.set()
        if self._unread >= _BULK and not self._transport.is_closing():
            self._transport.pause_reading()

    def connection_lost(self, exc: Exception | None) -> None:
        self._pieces.extend(left_unread(self._transport, exc))
        self._is_lost = True
        self._news.set()
        self._writable.set()

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()

    async def read(self) -> bytes:
        """Nothing at the end. After a large piece, more gets a moment to gather; a keystroke never waits."""
        if self._is_flowing and not self._pieces:
            await asyncio.sleep(_GATHER_SECONDS)
        while not self._pieces and not self._is_lost:
            self._unread, self._is_flowing = 0, False
            if not self._transport.is_closing():
                self._transport.resume_reading()
            self._news.clear()
            await self._news.wait()
        data = self._pieces.popleft() if self._pieces else b""
        self._is_flowing = _BULK <= len(data) < _FULL
        return data

    def write(self, data: bytes) -> None:
        """What comes after the connection's end is dropped."""
        if not self._transport.is_closing():
            self._transport.write(data)

    async def drain(self) -> None:
        await self._writable.wait()
