"""Telling systemd that the agent is up, and still well. Without its variables in the environment, nothing is sent."""

import asyncio
import os
import socket
from collections.abc import Callable

from kubelet_rs.support.logging import get_logger

log = get_logger(__name__)


def _notify(state: bytes) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as sock:
                sock.sendto(state, "\0" + address[1:] if address.startswith("@") else address)
        except OSError as error:
            log.error("Cannot notify systemd", state=state.decode(), err=error)


def notify_ready() -> None:
    _notify(b"READY=1")


async def run_watchdog(healthy: Callable[[], bool]) -> None:
    """Never returns. It runs on the event loop so that a stuck loop, too, gets the agent restarted."""
    micros, owner = os.environ.get("WATCHDOG_USEC", ""), os.environ.get("WATCHDOG_PID", "")
    if not (micros.isdecimal() and int(micros) and owner in ("", str(os.getpid()))):
        await asyncio.Future()
    while True:
        if healthy():
            _notify(b"WATCHDOG=1")
        else:
            log.error("The agent is not healthy; not answering systemd's watchdog")
        await asyncio.sleep(int(micros) / 1e6 / 3)
