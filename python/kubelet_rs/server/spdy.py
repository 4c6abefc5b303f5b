"""As much of SPDY/3.1 as a client of the runtime's streaming server needs: it opens streams, and carries their bytes.

That server has no flow control but TCP's, and the headers of its replies say nothing, so they are not unpacked.
"""

import asyncio
import itertools
import struct
import zlib
from collections.abc import AsyncIterator

from kubelet_rs.server.runtime_stream import RuntimeStream

PING_PERIOD = 30.0
"""The runtime ends a connection that is idle for long."""

_HEAD, _WORD = struct.Struct(">II"), struct.Struct(">I")
_CONTROL = 0x80030000
_SYN_STREAM, _SYN_REPLY, _PING = 1, 2, 6
_FIN = 1
_MOST_DATA = 32 << 10


def _frame(first_word: int, payload: bytes, flags: int = 0) -> bytes:
    return _HEAD.pack(first_word, flags << 24 | len(payload)) + payload


def _counted(text: str) -> bytes:
    return _WORD.pack(len(text)) + text.encode()


def _split_frames(data: memoryview) -> tuple[list[tuple[int, memoryview]], bytes]:
    """The first word and the payload of each whole frame, and the bytes that are left."""
    frames = []
    while len(data) >= _HEAD.size:
        first_word, flags_and_size = _HEAD.unpack_from(data)
        if (end := _HEAD.size + (flags_and_size & 0xFFFFFF)) > len(data):
            break
        frames.append((first_word, data[_HEAD.size : end]))
        data = data[end:]
    return frames, bytes(data)


class SpdyClient:
    """Streams are known by their `streamtype` header. All are opened at once, at the start."""

    def __init__(self, runtime: RuntimeStream, stream_types: list[str]) -> None:
        self._runtime = runtime
        self._ids = {name: 2 * index + 1 for index, name in enumerate(stream_types)}
        self._accepted = {name: asyncio.Event() for name in stream_types}
        packer = zlib.compressobj(0, memLevel=1)
        for name, stream_id in self._ids.items():
            headers = _WORD.pack(1) + _counted("streamtype") + _counted(name)
            block = packer.compress(headers) + packer.flush(zlib.Z_SYNC_FLUSH)
            runtime.write(_frame(_CONTROL | _SYN_STREAM, struct.pack(">IIH", stream_id, 0, 0) + block))

    async def send(self, stream_type: str, data: bytes, *, last: bool = False) -> None:
        """What is for a stream that is not open is dropped."""
        if stream_type not in self._ids:
            return
        await self._accepted[stream_type].wait()
        stream_id = self._ids.pop(stream_type) if last else self._ids[stream_type]
        for at in range(0, len(data), _MOST_DATA):
            self._runtime.write(_frame(stream_id, data[at : at + _MOST_DATA]))
        if last:
            self._runtime.write(_frame(stream_id, b"", _FIN))
        await self._runtime.drain()

    async def _read(self) -> bytes:
        """Pings go out only while we wait. One that reached a server that had finished would reset the connection."""
        while True:
            try:
                async with asyncio.timeout(PING_PERIOD):
                    return await self._runtime.read()
            except TimeoutError:
                self._runtime.write(_frame(_CONTROL | _PING, _WORD.pack(1)))

    async def received(self) -> AsyncIterator[tuple[str, list[memoryview]]]:
        """Each run of one stream's data, with the type of that stream, until the connection ends."""
        names, unparsed = {stream_id: name for name, stream_id in self._ids.items()}, b""
        while data := await self._read():
            whole, unparsed = _split_frames(memoryview(unparsed + data))
            for first_word, frames in itertools.groupby(whole, lambda frame: frame[0]):
                payloads = [payload for _, payload in frames if payload]
                if first_word not in names:
                    for payload in payloads:
                        self._control(first_word, bytes(payload), names)
                elif payloads:
                    yield names[first_word], payloads

    def _control(self, first_word: int, payload: bytes, names: dict[int, str]) -> None:
        number = int.from_bytes(payload[:4])
        if first_word == _CONTROL | _SYN_REPLY and number in names:
            self._accepted[names[number]].set()
        elif first_word == _CONTROL | _PING and number % 2 == 0:  # an odd one is the answer to ours
            self._runtime.write(_frame(first_word, payload))
