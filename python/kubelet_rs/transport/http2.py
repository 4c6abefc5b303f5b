"""The client's side of an HTTP/2 connection (RFC 9113).

There is no task here: frames are handled in the socket's callback, and one timer looks after silence. Replies are
consumed as they arrive, so the windows that we offer are huge and seldom need topping up.
"""

import asyncio
import struct
import time
from typing import cast

from kubelet_rs.transport.exchange import Exchange, TransportError
from kubelet_rs.transport.headers import ReplyDecoder, encode_request

QUIET_BEFORE_PING = 25.0
PING_TIMEOUT = 15.0
WINDOW = 1 << 30
MOST_UNREAD = 1 << 20

_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
_DATA, _HEADERS, _PRIORITY, _RESET, _SETTINGS, _PUSH, _PING, _GOAWAY, _WINDOW_UPDATE, _CONTINUATION = range(10)
_END_STREAM = _ACK = 0x1
_END_HEADERS, _PADDED, _HAS_PRIORITY = 0x4, 0x8, 0x20
_TABLE_SIZE, _ENABLE_PUSH, _MAX_STREAMS, _INITIAL_WINDOW = 1, 2, 3, 4
_REFUSED_STREAM, _CANCEL = 7, 8
_FRAME_SIZE, _FIRST_WINDOW, _MAX_HEADER, _LAST_STREAM = 16384, 65535, 1 << 20, 0x7FFFFFFF
_HEAD, _SETTING, _WORD = struct.Struct(">IBI"), struct.Struct(">HI"), struct.Struct(">I")


def _frame(kind: int, flags: int, stream: int, payload: bytes = b"") -> bytes:
    return _HEAD.pack(len(payload) << 8 | kind, flags, stream) + payload


def _unpadded(flags: int, payload: bytes) -> bytes:
    if not flags & _PADDED:
        return payload
    if not payload or payload[0] >= len(payload):
        raise ValueError("the padding is longer than its frame")
    return payload[1 : len(payload) - payload[0]]


class _Stream:
    __slots__ = ("began", "exchange", "received", "unsent", "window")

    def __init__(self, exchange: Exchange, window: int) -> None:
        self.exchange, self.window = exchange, window
        self.unsent = memoryview(exchange.body)
        self.received = 0
        self.began = time.monotonic()


class Http2Connection(asyncio.Protocol):
    """A Carrier.

    A `local` one is a unix socket, without TLS. It sends no pings: the kernel tells when the server has gone, and
    gRPC's servers hang up on a client that pings them.
    """

    def __init__(self, authority: str, *, local: bool = False) -> None:
        self.closed = False
        self._authority, self._local = authority, local
        self._streams: dict[int, _Stream] = {}
        self._blocked: dict[int, _Stream] = {}
        self._next_number = 1
        self._draining = False
        self._most_streams = _LAST_STREAM if local else 100
        self._window = self._stream_window = _FIRST_WINDOW
        self._received = 0
        self._rest = b""
        self._decoder = ReplyDecoder()
        self._header: tuple[int, int, bytes] | None = None  # stream, flags and block, while more is to come
        self._table_update = b""
        self._heard_at = time.monotonic()
        self._pinged_at: float | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        settings = _SETTING.pack(_ENABLE_PUSH, 0) + _SETTING.pack(_INITIAL_WINDOW, WINDOW)
        more = _WORD.pack(WINDOW)
        self._transport.write(_PREFACE + _frame(_SETTINGS, 0, 0, settings) + _frame(_WINDOW_UPDATE, 0, 0, more))
        self._timer = asyncio.get_running_loop().call_later(QUIET_BEFORE_PING, self._check_silence)

    def connection_lost(self, exc: Exception | None) -> None:
        self.close(f"the connection was lost: {exc}" if exc else "the server closed the connection")

    def has_room(self) -> bool:
        return not self._draining and len(self._streams) < self._most_streams

    def start(self, exchange: Exchange) -> int:
        number = self._next_number
        self._next_number += 2
        self._draining |= self._next_number > _LAST_STREAM
        stream = self._streams[number] = _Stream(exchange, self._stream_window)
        scheme = "http" if self._local else "https"
        block = encode_request(exchange.method, self._authority, exchange.path, exchange.fields, scheme)
        block, self._table_update = self._table_update + block, b""
        kind, flags, frames = _HEADERS, 0 if exchange.body else _END_STREAM, []
        while len(block) > _FRAME_SIZE:
            frames.append(_frame(kind, flags, number, block[:_FRAME_SIZE]))
            kind, flags, block = _CONTINUATION, 0, block[_FRAME_SIZE:]
        frames.append(_frame(kind, flags | _END_HEADERS, number, block))
        self._write(b"".join(frames + self._body_frames(number, stream)))
        return number

    def end(self, number: int) -> None:
        if stream := self._streams.get(number):
            self._write(_frame(_RESET, 0, number, _WORD.pack(_CANCEL)))
            self._forget(number)
            if self._heard_at >= stream.began or self.closed:
                return
            if not self._local:  # given up on in silence
                self._ping()
            elif self._transport.get_write_buffer_size() > MOST_UNREAD:
                self.close("the server has stopped reading")

    def retire(self) -> None:
        self._draining = True
        for stream in self._streams.values():
            if stream.exchange.sink:
                stream.exchange.fail(TransportError("the connection is being replaced"))
        self._forget(0)

    def close(self, cause: str) -> None:
        if self.closed:
            return
        self.closed = self._draining = True
        self._timer.cancel()
        self._transport.abort()
        for stream in self._streams.values():
            stream.exchange.fail(TransportError(cause))
        self._streams.clear()
        self._blocked.clear()

    def _write(self, data: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(data)

    def _forget(self, number: int) -> None:
        self._streams.pop(number, None)
        self._blocked.pop(number, None)
        if self._draining and not self._streams:
            self.close("the connection is no longer used")

    def _body_frames(self, number: int, stream: _Stream) -> list[bytes]:
        """As much of the body as the server's windows allow."""
        frames = []
        while (size := min(len(stream.unsent), _FRAME_SIZE, stream.window, self._window)) > 0:
            piece, stream.unsent = bytes(stream.unsent[:size]), stream.unsent[size:]
            stream.window -= size
            self._window -= size
            frames.append(_frame(_DATA, 0 if stream.unsent else _END_STREAM, number, piece))
        if stream.unsent:
            self._blocked[number] = stream
        else:
            self._blocked.pop(number, None)
        return frames

    def _send_blocked(self) -> None:
        for number, stream in list(self._blocked.items()):
            if frames := self._body_frames(number, stream):
                self._write(b"".join(frames))

    def _ping(self) -> None:
        if self._pinged_at is None or self._pinged_at < self._heard_at:
            self._pinged_at = time.monotonic()
            self._write(_frame(_PING, 0, 0, bytes(8)))
            self._check_in(PING_TIMEOUT)

    def _check_in(self, seconds: float) -> None:
        self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(seconds + 0.001, self._check_silence)

    def _check_silence(self) -> None:
        left = self._heard_at + QUIET_BEFORE_PING - time.monotonic()
        if self._pinged_at is not None and self._heard_at < self._pinged_at:
            self.close("the server does not answer pings")
        elif left > 0:
            self._check_in(left)
        elif self._streams and self._local:
            self._check_in(QUIET_BEFORE_PING)
        elif self._streams:
            self._ping()
        else:
            self.close("the connection is idle")

    def data_received(self, data: bytes) -> None:
        self._heard_at = time.monotonic()
        data, at = self._rest + data, 0
        try:
            while len(data) - at >= _HEAD.size and not self.closed:
                word, flags, number = _HEAD.unpack_from(data, at)
                if word >> 8 > _FRAME_SIZE:
                    raise ValueError("a frame is too large")
                if (end := at + _HEAD.size + (word >> 8)) > len(data):
                    break
                self._handle(word & 255, flags, number & _LAST_STREAM, data[at + _HEAD.size : end])
                at = end
        except (ValueError, struct.error) as error:
            self.close(f"the server broke the HTTP/2 protocol: {error}")
        self._rest = data[at:]

    def _handle(self, kind: int, flags: int, number: int, payload: bytes) -> None:
        if self._header or kind == _CONTINUATION:
            if not self._header or (kind, number) != (_CONTINUATION, self._header[0]):
                raise ValueError("a header is interleaved with other frames")
            self._on_header(number, self._header[1] | flags & _END_HEADERS, self._header[2] + payload)
        elif kind == _DATA:
            self._on_data(number, flags, payload)
        elif kind == _HEADERS:
            self._on_header(number, flags, _unpadded(flags, payload)[5 if flags & _HAS_PRIORITY else 0 :])
        elif kind == _WINDOW_UPDATE:
            more = _WORD.unpack(payload)[0] & _LAST_STREAM
            if not number:
                self._window += more
            elif stream := self._streams.get(number):
                stream.window += more
            self._send_blocked()
        elif kind == _RESET:
            (code,) = _WORD.unpack(payload)
            self._fail(number, f"the server reset the request with code {code}", unsent=code == _REFUSED_STREAM)
        elif kind == _SETTINGS and not flags & _ACK:
            self._on_settings(payload)
        elif kind == _PING and not flags & _ACK:
            self._write(_frame(_PING, _ACK, 0, payload))
        elif kind == _GOAWAY:
            last = _WORD.unpack_from(payload)[0] & _LAST_STREAM
            self._draining = True
            for later in [each for each in self._streams if each > last]:
                self._fail(later, "the server is closing the connection", unsent=True)
            self._forget(0)
        elif kind == _PUSH:
            raise ValueError("a push was not allowed")

    def _fail(self, number: int, cause: str, *, unsent: bool) -> None:
        if stream := self._streams.get(number):
            stream.exchange.fail(TransportError(cause, unsent=unsent))
            self._forget(number)

    def _on_header(self, number: int, flags: int, block: bytes) -> None:
        if len(block) > _MAX_HEADER:
            raise ValueError("a header is too large")
        self._header = None if flags & _END_HEADERS else (number, flags, block)
        if self._header:
            return
        status, fields = self._decoder.decode(block)
        if stream := self._streams.get(number):
            if status >= 200:
                stream.exchange.status = status
                stream.exchange.retry_after = fields.get(b"retry-after", b"").decode("latin-1")
            if flags & _END_STREAM:
                stream.exchange.trailer = fields
                self._finish(number, stream)

    def _on_data(self, number: int, flags: int, payload: bytes) -> None:
        self._received = self._top_up(0, self._received + len(payload))
        if stream := self._streams.get(number):
            if payload:
                stream.exchange.receive(_unpadded(flags, payload))
            if flags & _END_STREAM:
                self._finish(number, stream)
            else:
                stream.received = self._top_up(number, stream.received + len(payload))

    def _top_up(self, number: int, used: int) -> int:
        if used < WINDOW // 2:
            return used
        self._write(_frame(_WINDOW_UPDATE, 0, number, _WORD.pack(used)))
        return 0

    def _finish(self, number: int, stream: _Stream) -> None:
        stream.exchange.finish()
        if stream.unsent:  # answered before it was all sent
            self._write(_frame(_RESET, 0, number, _WORD.pack(_CANCEL)))
        self._forget(number)

    def _on_settings(self, payload: bytes) -> None:
        for name, value in _SETTING.iter_unpack(payload):
            if name == _MAX_STREAMS:
                self._most_streams = max(value, 1)  # a refusal is better than endless new connections
            elif name == _TABLE_SIZE:
                self._table_update = b"\x20"  # we use none of it
            elif name == _INITIAL_WINDOW:
                for stream in self._streams.values():
                    stream.window += value - self._stream_window
                self._stream_window = value
        self._write(_frame(_SETTINGS, _ACK, 0))
        self._send_blocked()
