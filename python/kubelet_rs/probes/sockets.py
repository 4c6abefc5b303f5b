"""Plain HTTP and TCP probes on raw sockets, with no task, transport or timer of their own.

All sockets sit in one epoll set, which the event loop watches as a single descriptor, and share one timer. A socket
is closed with a reset, so that neither end nor the conntrack table keeps it in TIME_WAIT.
"""

import asyncio
import select
import socket
import struct
import time
from collections.abc import Callable

from kubelet_rs.probes.http import Reply, ReplyError, parse_reply

RESET_ON_CLOSE = (socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
_STREAM = int(socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
_Link = socket.SocketType
"""The C type alone: `socket.socket` wraps opening and closing in Python."""

Answer = Reply | Exception | None
"""None: the port is open, and nothing was to be sent."""


class _Exchange:
    __slots__ = ("deadline", "done", "expects_reply", "received", "sending", "socket", "timeout", "unsent")

    def __init__(self, link: _Link, request: bytes, timeout: float, done: Callable[[Answer], None]) -> None:
        self.socket, self.unsent, self.timeout, self.done = link, request, timeout, done
        self.sending, self.received, self.deadline = True, b"", time.monotonic() + timeout
        self.expects_reply = bool(request)

    def send(self) -> bool:
        """Whether the whole request is out. Even an empty send tells whether the connection is made, or why not."""
        try:
            self.unsent = self.unsent[self.socket.send(self.unsent) :]
        except BlockingIOError:
            return False
        self.sending = bool(self.unsent)
        return not self.sending


class Sockets:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._poll = select.epoll()
        self._waiting: dict[int, _Exchange] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = 0.0
        self._loop.add_reader(self._poll.fileno(), self._collect)

    def close(self) -> None:
        self._loop.remove_reader(self._poll.fileno())
        self._poll.close()
        for exchange in self._waiting.values():
            exchange.socket.close()
        self._waiting.clear()
        if self._timer:
            self._timer.cancel()

    def ask(self, address: tuple[str, int], request: bytes, timeout: float, done: Callable[[Answer], None]) -> None:
        """Connect to an IP address, send `request` if there is one, and call `done` once, perhaps before returning."""
        try:
            link = _Link(socket.AF_INET6 if ":" in address[0] else socket.AF_INET, _STREAM)
        except OSError as error:
            done(error)
            return
        exchange = _Exchange(link, request, timeout, done)
        answer: Answer = None
        try:
            link.setsockopt(*RESET_ON_CLOSE)
            try:  # noqa: SIM105 - suppress() costs as much as a system call
                link.connect(address)
            except BlockingIOError:
                pass
            # The handshake with a pod on this node is usually over by the time connect() returns.
            sent = exchange.send()
            if request or not sent:
                self._poll.register(link, select.EPOLLIN if sent else select.EPOLLOUT)
                self._waiting[link.fileno()] = exchange
                self._expire_by(exchange.deadline)
                return
        except OSError as error:
            answer = error
        link.close()
        done(answer)

    def _expire_by(self, deadline: float) -> None:
        if self._timer:
            if self._timer_at <= deadline:
                return
            self._timer.cancel()
        self._timer_at = deadline
        self._timer = self._loop.call_later(deadline - time.monotonic() + 0.002, self._expire)

    def _collect(self) -> None:
        for descriptor, _ in self._poll.poll(0, 32):
            self._advance(self._waiting[descriptor])
        if self._timer and not self._waiting:
            self._timer.cancel()
            self._timer = None

    def _advance(self, exchange: _Exchange) -> None:
        answer: Answer = None
        try:
            if exchange.sending:
                if not exchange.send():
                    return
                if exchange.expects_reply:
                    # The wait so far may have been this process's own, so the peer gets its full time.
                    exchange.deadline = time.monotonic() + exchange.timeout
                    self._poll.modify(exchange.socket, select.EPOLLIN)
                    return
            while answer is None and exchange.expects_reply:
                data = exchange.socket.recv(16384)
                exchange.received += data
                answer = parse_reply(exchange.received, not data)
        except BlockingIOError:
            return
        except (OSError, ReplyError) as error:
            answer = error
        self._finish(exchange, answer)

    def _finish(self, exchange: _Exchange, answer: Answer) -> None:
        del self._waiting[exchange.socket.fileno()]
        # Closing alone would leave it in the set while a child process, between fork and exec, holds a copy.
        self._poll.unregister(exchange.socket)
        exchange.socket.close()
        exchange.done(answer)

    def _expire(self) -> None:
        self._timer, now = None, time.monotonic()
        for exchange in [each for each in self._waiting.values() if each.deadline <= now]:
            self._advance(exchange)  # an answer that came while the loop was held up is in time
            if exchange.socket.fileno() >= 0 and exchange.deadline <= now:
                self._finish(exchange, TimeoutError())
        if self._waiting:
            self._expire_by(min(each.deadline for each in self._waiting.values()))
