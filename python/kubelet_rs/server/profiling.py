"""Measures where the agent's CPU time and memory go. Nothing here costs anything until a profile is asked for."""

import asyncio
import contextlib
import gc
import os
import signal
import sys
import threading
import time
import tracemalloc
import types
from types import FrameType
from typing import Any

from kubelet_rs.server.pprof import Place, Profile, Stack

_PERIOD = 0.005
_DEPTH = 16
_OBJECTS_A_TURN = 5000
_NATIVE = (Place("[threads of gRPC and Rust]"),)
_MEMORY = (("inuse_objects", "count"), ("inuse_space", "bytes"))


def _place(frame: FrameType) -> Place:
    name = f"{frame.f_globals.get('__name__')}.{frame.f_code.co_qualname}"
    return Place(
        name.replace(".<locals>", "").replace("<", "[").replace(">", "]"), frame.f_code.co_filename, frame.f_lineno or 0
    )


def _stack(frame: FrameType | None) -> Stack:
    places = []
    while frame:
        places.append(_place(frame))
        frame = frame.f_back
    return tuple(places)


def _thread_times() -> dict[int, int]:
    """CPU nanoseconds by Python's thread ID. The clock is named by the kernel's ID, which is safe if it has ended."""
    times = {}
    for thread in threading.enumerate():
        if thread.ident and thread.native_id:
            with contextlib.suppress(OSError):
                times[thread.ident] = time.clock_gettime_ns(~thread.native_id << 3 | 6)
    return times


async def cpu(seconds: float) -> Profile:
    """At each tick of the process's CPU clock, what each thread has used since the last goes to its present stack.

    A sampling thread would not do: it gets the interpreter's lock mostly when the event loop goes idle.
    """
    profile, main = Profile(("samples", "count"), ("cpu", "nanoseconds")), threading.get_ident()
    before, unexplained, sampling = _thread_times(), -time.process_time_ns(), False

    def sample(_: int, interrupted: FrameType | None) -> None:
        nonlocal before, unexplained, sampling
        if sampling:
            return
        sampling = True
        now, frames = _thread_times(), sys._current_frames()
        for thread, total in now.items():
            if (used := total - before.get(thread, 0)) > 0:
                profile.add(_stack(interrupted if thread == main else frames.get(thread)), 1, used)
                unexplained -= used
        before, sampling = now, False

    signal.signal(signal.SIGPROF, sample)
    signal.siginterrupt(signal.SIGPROF, False)
    signal.setitimer(signal.ITIMER_PROF, _PERIOD, _PERIOD)
    try:
        await asyncio.sleep(seconds)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, lambda *_: None)  # by default, a late tick would end the process
    sample(0, sys._getframe())
    profile.add(_NATIVE, 1, max(unexplained + time.process_time_ns(), 0))
    return profile


async def allocations(seconds: float) -> Profile:
    profile, was_on = Profile(*_MEMORY), tracemalloc.is_tracing()
    tracemalloc.start(_DEPTH)
    try:
        await asyncio.sleep(seconds)
        snapshot = tracemalloc.take_snapshot()
    finally:
        if not was_on:
            tracemalloc.stop()
    for entry in snapshot.statistics("traceback"):
        stack = tuple(
            Place(f"{'/'.join(frame.filename.split(os.sep)[-2:])}:{frame.lineno}", frame.filename, frame.lineno)
            for frame in reversed(entry.traceback)
        )
        profile.add(stack, entry.count, entry.size)
    return profile


def _has_native_size(kind: type) -> bool:
    """A `__sizeof__` written in Python could make new objects for the walk to find, without end."""
    methods = (vars(base).get("__sizeof__", object.__sizeof__) for base in kind.__mro__)
    return all(isinstance(method, types.MethodDescriptorType) for method in methods)


async def census() -> Profile:
    """All objects that the modules and tasks lead to, by type. The walk gives way to other tasks as it goes."""
    profile, seen = Profile(*_MEMORY), set[int]()
    totals: dict[type, list[int]] = {}
    sized: dict[type, bool] = {}
    waiting: list[object] = [sys.modules, *asyncio.all_tasks()]
    seen.update(map(id, (seen, waiting, totals, sized)))
    while waiting:
        if id(item := waiting.pop()) in seen:
            continue
        seen.add(id(item))
        if (kind := type(item)) not in totals:
            totals[kind], sized[kind] = [0, 0], _has_native_size(kind)
        totals[kind][0] += 1
        totals[kind][1] += sys.getsizeof(item, 0) if sized[kind] else kind.__basicsize__
        waiting += gc.get_referents(item)
        if len(seen) % _OBJECTS_A_TURN == 0:
            await asyncio.sleep(0)
    for kind, total in totals.items():
        profile.add((Place(f"{kind.__module__}.{kind.__qualname__}"),), *total)
    return profile


def stacks() -> Profile:
    profile = Profile(("goroutine", "count"))
    for task in asyncio.all_tasks():
        places = [Place(f"[task {task.get_name()}]")]
        awaited: Any = task.get_coro()
        while frame := getattr(awaited, "cr_frame", None):
            places.append(_place(frame))
            awaited = awaited.cr_await
        profile.add(tuple(reversed(places)), 1)
    for stack in map(_stack, sys._current_frames().values()):
        profile.add(stack, 1)
    return profile
