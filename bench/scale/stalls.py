"""The slowest answer of /healthz: the longest stall of the event loop, and any wait for a core on top."""

import http.client
import multiprocessing
import time

PERIOD = 0.01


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
