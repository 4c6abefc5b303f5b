"""The client's side of an HTTP/2 connection, on h2.

There is no task here: frames are handled in the socket's callback, and one timer looks after silence.
"""

import asyncio
import os
import time
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple, cast

import h2.config
import h2.connection
import h2.events
import h2.exceptions
import hpack
from h2.errors import ErrorCodes
from h2.settings import SettingCodes

from kubelet_rs.transport.exchange import WINDOW, Reply, Request, TransportError

FIRST_CAPACITY = 100
"""Streams that a server is taken to allow until it has said."""
_MOST_STREAMS = 250
"""For each request, h2 goes through all the streams of the connection."""
_CONNECTION_WINDOW = _MOST_STREAMS * WINDOW
_IDLE_TIMEOUT = 25.0


class HealthCheck(NamedTuple):
    """A connection that is silent for `read_idle_timeout` is pinged; 0 is never."""

    read_idle_timeout: float = 25
    ping_timeout: float = 15

    @classmethod
    def from_environment(cls) -> "HealthCheck":
        """As in client-go, a value that is not a whole number is passed over."""

        def seconds(name: str, default: float) -> float:
            text = os.environ.get(f"HTTP2_{name}_SECONDS", "")
            return float(text) if text.isdecimal() else default

        idle, ping = cls()
        return cls(seconds("READ_IDLE_TIMEOUT", idle), seconds("PING_TIMEOUT", ping) or ping)


class _GracefulStateMachine(h2.connection.H2ConnectionStateMachine):
    """h2 refuses every frame after a GOAWAY, though the server goes on to answer the requests that it has taken."""

    def process_input(self, input_: h2.connection.ConnectionInputs) -> list[h2.events.Event]:
        return [] if input_ is h2.connection.ConnectionInputs.RECV_GOAWAY else super().process_input(input_)


class _PlainEncoder(hpack.Encoder):
    """Huffman coding in Python costs more than all else in a request's head, and saves a few bytes."""

    def add(self, to_add: tuple[bytes, bytes], sensitive: bool, huffman: bool = False) -> bytes:
        """A path seldom comes again. In the table it would push out the fields that do, and slow each search."""
        return super().add(to_add, sensitive or to_add[0] == b":path")


class H2Client(h2.connection.H2Connection):
    MAX_CLOSED_STREAMS = 4096

    def __init__(self, *, strict: bool = True) -> None:
        super().__init__(h2.config.H2Configuration(validate_inbound_headers=strict, validate_outbound_headers=False))
        self.state_machine, self.encoder = _GracefulStateMachine(), _PlainEncoder()
        # h2 has no handler for some frames that its parser knows, such as ORIGIN. A client may ignore them.
        self._frame_dispatch_table = defaultdict(lambda: lambda _: ([], []), self._frame_dispatch_table)


@dataclass(slots=True)
class _Stream:
    reply: Reply
    unsent: memoryview
    unacknowledged: int = 0
    began: float = field(default_factory=time.monotonic)


class Http2Connection(asyncio.Protocol):
    """A Connection."""

    def __init__(self, authority: str, health_check: HealthCheck) -> None:
        self.closed = False
        self.capacity = FIRST_CAPACITY
        self._authority, self._health_check = authority, health_check
        self._h2 = H2Client()
        self._streams: dict[int, _Stream] = {}
        self._ids: dict[Reply, int] = {}
        self._draining = False
        self._heard_at = time.monotonic()
        self._pinged_at: float | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._h2.initiate_connection()
        self._h2.update_settings({SettingCodes.ENABLE_PUSH: 0, SettingCodes.INITIAL_WINDOW_SIZE: WINDOW})
        self._h2.increment_flow_control_window(_CONNECTION_WINDOW)
        self._flush()
        self._timer = asyncio.get_running_loop().call_later(self._quiet_period(), self._check_silence)

    def connection_lost(self, exc: Exception | None) -> None:
        self.close(f"the connection was lost: {exc}" if exc else "the server closed the connection")

    def has_room(self) -> bool:
        return not self._draining and len(self._streams) < self.capacity

    def send(self, request: Request) -> Reply:
        reply = Reply(request, self._acknowledge)
        target = ((":scheme", "https"), (":authority", self._authority), (":path", request.target))
        try:
            stream_id = self._h2.get_next_available_stream_id()
            self._h2.send_headers(
                stream_id, ((":method", request.method), *target, *request.headers), end_stream=not request.body
            )
        except (h2.exceptions.NoAvailableStreamIDError, h2.exceptions.TooManyStreamsError):
            reply.end(TransportError("the server takes no more requests on this connection", unsent=True))
            self._drain()
            return reply
        self._ids[reply] = stream_id
        self._streams[stream_id] = stream = _Stream(reply, memoryview(request.body))
        self._send_body(stream_id, stream)
        self._flush()
        return reply

    def release(self, reply: Reply) -> None:
        if (stream_id := self._ids.get(reply)) is not None:
            unanswered = self._heard_at < self._streams[stream_id].began
            self._end(stream_id, TransportError("the request was given up"))
            if unanswered and self._health_check.read_idle_timeout and not self.closed:
                self._ping()
            self._flush()

    def retire(self) -> None:
        for stream_id, stream in list(self._streams.items()):
            if stream.reply.request.endless:
                self._end(stream_id, TransportError("the connection is being replaced"))
        self._drain()
        self._flush()

    def close(self, cause: str) -> None:
        if self.closed:
            return
        self.closed = self._draining = True
        self._timer.cancel()
        self._transport.abort()
        for reply in self._ids:
            reply.end(TransportError(cause))
        self._streams.clear()
        self._ids.clear()

    def _flush(self) -> None:
        if (data := self._h2.data_to_send()) and not self._transport.is_closing():
            self._transport.write(data)

    def _drain(self) -> None:
        self._draining = True
        if not self._streams:
            self.close("the connection is no longer used")

    def _is_open(self, stream_id: int) -> bool:
        """h2 has seen a whole read by the time that we handle its first event."""
        return stream_id in self._h2.streams and not self._h2.streams[stream_id].closed

    def _end(self, stream_id: int, error: TransportError | None = None) -> None:
        if stream := self._streams.pop(stream_id, None):
            del self._ids[stream.reply]
            stream.reply.end(error)
            if self._is_open(stream_id):
                self._h2.reset_stream(stream_id, ErrorCodes.CANCEL)
            self._h2.acknowledge_received_data(stream.unacknowledged, stream_id)
            if self._draining:
                self._drain()

    def _acknowledge(self, reply: Reply) -> None:
        if (stream_id := self._ids.get(reply)) is not None:
            stream = self._streams[stream_id]
            self._h2.acknowledge_received_data(stream.unacknowledged, stream_id)
            stream.unacknowledged = 0
            self._flush()

    def _send_body(self, stream_id: int, stream: _Stream) -> None:
        """As much of it as the server's windows allow."""
        while stream.unsent and self._is_open(stream_id):
            size = min(self._h2.local_flow_control_window(stream_id), self._h2.max_outbound_frame_size)
            if size <= 0:
                return
            piece, stream.unsent = bytes(stream.unsent[:size]), stream.unsent[size:]
            self._h2.send_data(stream_id, piece, end_stream=not stream.unsent)

    def data_received(self, data: bytes) -> None:
        self._heard_at = time.monotonic()
        try:
            for event in self._h2.receive_data(data):
                self._handle(event)
        except (h2.exceptions.H2Error, ValueError) as error:
            self.close(f"the server broke the HTTP/2 protocol: {error}")
        self._flush()

    def _handle(self, event: h2.events.Event) -> None:
        match event:
            case h2.events.ResponseReceived() if stream := self._streams.get(event.stream_id):
                stream.reply.headers = dict(event.headers)
                stream.reply.status = int(stream.reply.headers[b":status"])
            case h2.events.DataReceived() if stream := self._streams.get(event.stream_id):
                stream.unacknowledged += event.flow_controlled_length
                stream.reply.receive(event.data)
            case h2.events.StreamEnded():
                self._end(event.stream_id)
            case h2.events.StreamReset():
                cause = f"the server reset the request with code {int(event.error_code)}"
                self._end(event.stream_id, TransportError(cause, unsent=event.error_code == ErrorCodes.REFUSED_STREAM))
            case h2.events.WindowUpdated() | h2.events.RemoteSettingsChanged():
                # With no stream allowed, a refusal is better than endless new connections.
                self.capacity = max(min(self._h2.remote_settings.max_concurrent_streams, _MOST_STREAMS), 1)
                for stream_id, stream in self._streams.items():
                    self._send_body(stream_id, stream)
            case h2.events.ConnectionTerminated():
                for later in [each for each in self._streams if each > (event.last_stream_id or 0)]:
                    self._end(later, TransportError("the server is closing the connection", unsent=True))
                self._drain()

    def _ping(self) -> None:
        if self._pinged_at is None or self._pinged_at < self._heard_at:
            self._pinged_at = time.monotonic()
            self._h2.ping(bytes(8))
            self._flush()
            self._check_in(self._health_check.ping_timeout)

    def _quiet_period(self) -> float:
        return self._health_check.read_idle_timeout or _IDLE_TIMEOUT

    def _check_in(self, seconds: float) -> None:
        self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(seconds + 0.001, self._check_silence)

    def _check_silence(self) -> None:
        left = self._heard_at + self._quiet_period() - time.monotonic()
        if self._pinged_at is not None and self._heard_at < self._pinged_at:
            self.close("the server does not answer pings")
        elif left > 0:
            self._check_in(left)
        elif not self._streams:
            self.close("the connection is idle")
        elif self._health_check.read_idle_timeout:
            self._ping()
        else:
            self._check_in(self._quiet_period())
