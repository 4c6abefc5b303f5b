"""Stalls of the event loop: from outside as the slowest answer of /healthz, and from inside as its longest turn."""

import http.client
import multiprocessing
import shlex
import time
from pathlib import Path

PERIOD = 0.01
TURNS_LOG = Path("/run/kubelet-turns.log")


def _ask_when_told(pipe):
    while pipe.recv():
        connection, slowest = http.client.HTTPConnection("127.0.0.1", 10248), 0
        while True:
            asked = time.monotonic()
            connection.request("GET", "/healthz")
            connection.getresponse().read()
            slowest = max(slowest, time.monotonic() - asked)
            if pipe.poll(PERIOD):
                break
        pipe.recv()
        pipe.send(slowest)


class Stalls:
    """Asks from a process of its own, which this one's work cannot hold up. Make it before there are threads."""

    def __init__(self):
        self._pipe, theirs = multiprocessing.Pipe()
        multiprocessing.get_context("fork").Process(target=_ask_when_told, args=(theirs,), daemon=True).start()
        theirs.close()

    def begin(self):
        self._began = time.monotonic()
        self._pipe.send(True)

    def end(self, at_least):
        """Milliseconds. The asking goes on until it has lasted `at_least` seconds."""
        time.sleep(max(0, self._began + at_least - time.monotonic()))
        self._pipe.send(False)
        return self._pipe.recv() * 1000


def timed(command):
    """The kubelet's command, with a timer in its event loop."""
    return f"env PYTHONPATH={shlex.quote(str(Path(__file__).with_name('timed')))} TURNS_LOG={TURNS_LOG} {command}"


def longest_turns(since):
    """Milliseconds, or 0 for under 10. Of a turn that began earlier, such as a frozen one, only the rest counts."""
    if not TURNS_LOG.exists():  # the Go kubelet has no event loop
        return {}
    turns = [(0, 0, 0)]
    for line in TURNS_LOG.read_text().splitlines():
        ended, length, running, waiting = map(float, line.split())
        if (length := min(length, ended - since)) > 0:
            turns.append((length, length - waiting, min(running, length)))
    names = "longest_turn_ms", "longest_turn_less_wait_ms", "longest_turn_cpu_ms"
    return {name: max(each) * 1000 for name, each in zip(names, zip(*turns, strict=True), strict=True)}
