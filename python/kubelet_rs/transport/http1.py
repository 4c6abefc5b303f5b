"""The client's side of an HTTP/1.1 connection, on h11, for a server or load balancer that has no HTTP/2.

It carries one request at a time. There are no pings in this version, so the kernel's keep-alive finds a dead peer.
"""

import asyncio
import socket
from typing import cast

import h11

from kubelet_rs.transport.exchange import WINDOW, Reply, Request, TransportError

IDLE_TIMEOUT = 25.0
_KEEP_ALIVE = ((socket.TCP_KEEPIDLE, 25), (socket.TCP_KEEPINTVL, 5), (socket.TCP_USER_TIMEOUT, 40_000))


class Http1Connection(asyncio.Protocol):
    """A Connection."""

    capacity = 1

    def __init__(self, authority: str) -> None:
        self.closed = False
        self._authority = authority
        self._h11 = h11.Connection(h11.CLIENT)
        self._reply: Reply | None = None
        self._retired = self._paused = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        if sock := transport.get_extra_info("socket"):
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for option, value in _KEEP_ALIVE:
                sock.setsockopt(socket.IPPROTO_TCP, option, value)
        self._start_idle_timer()

    def _start_idle_timer(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(IDLE_TIMEOUT, self.close, "the connection is idle")

    def connection_lost(self, exc: Exception | None) -> None:
        if not exc and self._h11.their_state is h11.SEND_BODY:
            self.data_received(b"")  # a body without a length ends so
        self.close(f"the connection was lost: {exc}" if exc else "the server closed the connection")

    def has_room(self) -> bool:
        return not (self.closed or self._reply or self._transport.is_closing())

    def send(self, request: Request) -> Reply:
        self._timer.cancel()
        self._reply = Reply(request, self._resume)
        headers = [("host", self._authority), ("content-length", str(len(request.body))), *request.headers]
        try:
            head = h11.Request(method=request.method, target=request.target, headers=headers)
        except (h11.LocalProtocolError, UnicodeError):  # the message would quote a header, such as the token
            self.close("the request has characters that HTTP does not allow")
        else:
            events = (head, h11.Data(request.body), h11.EndOfMessage())
            self._transport.write(b"".join(self._h11.send(event) for event in events))
        return self._reply

    def release(self, reply: Reply) -> None:
        self._reply = None
        finished = self._h11.our_state is h11.DONE and self._h11.their_state is h11.DONE
        if not finished or self._retired or self._h11.trailing_data[0]:
            self.close("the connection cannot be used again")
        elif not self.closed:
            self._h11.start_next_cycle()
            self._resume(reply)
            self._start_idle_timer()

    def retire(self) -> None:
        self._retired = True
        if not self._reply or self._reply.request.endless:
            self.close("the connection is being replaced")

    def close(self, cause: str) -> None:
        if not self.closed:
            self.closed = True
            self._timer.cancel()
            self._transport.abort()
            if self._reply:
                self._reply.end(TransportError(cause))

    def _resume(self, _: Reply) -> None:
        if self._paused and not self._transport.is_closing():
            self._paused = False
            self._transport.resume_reading()

    def data_received(self, data: bytes) -> None:
        if not (reply := self._reply):
            self.close("a reply came unasked")
            return
        self._h11.receive_data(data)
        try:
            while isinstance(event := self._h11.next_event(), h11.Event):
                match event:
                    case h11.Response():
                        reply.status = event.status_code
                        reply.headers = dict(event.headers)
                    case h11.Data():
                        reply.receive(event.data)
                    case h11.EndOfMessage():
                        reply.end()
                        return
        except h11.RemoteProtocolError as error:
            self.close(f"the server broke the HTTP/1.1 protocol: {error}" if data else "the reply was cut short")
        if len(reply.unread) > WINDOW and not self._paused and not self._transport.is_closing():
            self._paused = True
            self._transport.pause_reading()
