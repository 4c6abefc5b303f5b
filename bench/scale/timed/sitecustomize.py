"""Loaded into kubelet-rs through PYTHONPATH: a timer that notes the event loop's long turns.

Each is a line in the file that TURNS_LOG names: when it ended, its length, and how much of that the loop's thread ran
and waited for a core, all in seconds. A length includes up to one period of the timer.
"""

import os
import time

PERIOD, LONG = 0.005, 0.010


def time_turns(loop):
    log = os.open(os.environ["TURNS_LOG"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    scheduler = os.open("/proc/thread-self/schedstat", os.O_RDONLY)

    def clocks():
        return time.monotonic(), time.thread_time(), int(os.pread(scheduler, 100, 0).split()[1]) / 1e9

    def tick(before):
        if (now := clocks())[0] - before[0] > LONG:
            figures = [now[0], *(late - early for late, early in zip(now, before, strict=True))]
            os.write(log, f"{' '.join(map(str, figures))}\n".encode())
        loop.call_later(PERIOD, tick, now)

    loop.call_soon(tick, clocks())
    return loop


try:
    import uvloop
except ImportError:  # some other Python program that the agent has started
    pass
else:
    uvloop.new_event_loop = lambda make=uvloop.new_event_loop: time_turns(make())
