"""The few calls to systemd-logind that a graceful shutdown needs.

They block, because only jeepney's blocking connection can receive a file descriptor; the caller gives them a thread.
Signals are read on the event loop, between calls. Everything here raises OSError.
"""

import asyncio
import contextlib
import os
import signal
from collections import deque
from typing import Any

from jeepney import DBusAddress, DBusErrorResponse, MatchRule, Properties, message_bus, new_method_call
from jeepney.io.blocking import open_dbus_connection
from jeepney.wrappers import unwrap_msg

from kubelet_rs.support.files import write_atomically
from kubelet_rs.support.tasks import Waker

DROP_IN = "/etc/systemd/logind.conf.d/99-kubelet.conf"
_TIMEOUT = 25.0
_LOGIND = DBusAddress("/org/freedesktop/login1", "org.freedesktop.login1", "org.freedesktop.login1.Manager")
_SYSTEMD = DBusAddress("/org/freedesktop/systemd1", "org.freedesktop.systemd1", "org.freedesktop.systemd1.Manager")


class Logind:
    def __init__(self) -> None:
        try:
            self._bus = open_dbus_connection("SYSTEM", enable_fds=True, auth_timeout=_TIMEOUT)
        except (ValueError, RuntimeError) as error:
            raise OSError(f"cannot reach the system bus: {error}") from None
        self._lock: int | None = None
        self._signals: deque[Any] = deque()

    def _call(self, message: Any) -> Any:
        try:
            return unwrap_msg(self._bus.send_and_get_reply(message, timeout=_TIMEOUT))
        except DBusErrorResponse as error:
            raise OSError(str(error)) from None

    def subscribe(self) -> None:
        what = {"type": "signal", "interface": _LOGIND.interface, "member": "PrepareForShutdown"}
        self._bus.filter(MatchRule(**what), queue=self._signals)
        self._call(message_bus.AddMatch(MatchRule(sender=_LOGIND.bus_name, path=_LOGIND.object_path, **what)))

    def _property(self, name: str) -> Any:
        return self._call(Properties(_LOGIND).get(name))[0][1]

    def shutting_down(self) -> bool:
        return bool(self._property("PreparingForShutdown"))

    def longest_delay(self) -> float:
        return float(self._property("InhibitDelayMaxUSec") / 1e6)

    def ask_for_delay(self, seconds: int) -> None:
        """logind takes a moment to read it."""
        os.makedirs(os.path.dirname(DROP_IN), 0o755, exist_ok=True)
        text = f"# Written by the kubelet, for its shutdown grace period.\n[Login]\nInhibitDelayMaxSec={seconds}\n"
        write_atomically(DROP_IN, text.encode(), 0o644)
        self._call(new_method_call(_SYSTEMD, "KillUnit", "ssi", ("systemd-logind.service", "all", int(signal.SIGHUP))))

    def inhibit(self) -> None:
        if self._lock is None:
            terms = ("shutdown", "kubelet", "Pods need time to stop", "delay")
            self._lock = self._call(new_method_call(_LOGIND, "Inhibit", "ssss", terms))[0].to_raw_fd()
            os.set_inheritable(self._lock, False)

    def release(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def close(self) -> None:
        self.release()
        self._bus.close()

    async def wait_for_signal(self) -> None:
        """Returns when a shutdown may have begun or been called off. Any peer can send a signal, so ask logind."""
        loop, readable, descriptor = asyncio.get_running_loop(), Waker(), self._bus.sock.fileno()
        while True:
            with contextlib.suppress(TimeoutError):
                while not self._signals:
                    self._bus.recv_messages(timeout=0)
            if self._signals:
                self._signals.clear()
                return
            loop.add_reader(descriptor, readable.wake)
            try:
                await readable.wait()
            finally:
                loop.remove_reader(descriptor)
