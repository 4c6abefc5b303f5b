"""An event on the node for each process that the kernel kills because the whole machine is out of memory.

The kernel's log is read from its present end, whenever the event loop finds it readable.
"""

import asyncio
import contextlib
import os
import re

from kubelet_rs.support.events import Recorder, node_subject
from kubelet_rs.support.logging import get_logger
from kubelet_rs.support.tasks import Waker

log = get_logger(__name__)

_LARGEST_RECORD = 8192
_RECORDS_AT_ONCE = 256
# Priorities below 8 are the kernel's own. A kill for a cgroup's limit shows in its container's status instead.
_KILL = re.compile(rb"[0-7],[^;]*;oom-kill:constraint=CONSTRAINT_(?!MEMCG).*?,task=(.*),pid=(\d+),uid=")


def describe_kill(record: bytes) -> str | None:
    """The event's message, if this record of /dev/kmsg tells of a system OOM kill."""
    if found := _KILL.match(record):
        return f"System OOM encountered, victim process: {found[1].decode(errors='replace')}, pid: {int(found[2])}"
    return None


async def watch_system_ooms(node_name: str, recorder: Recorder, kernel_log: str = "/dev/kmsg") -> None:
    """Never returns. A node whose kernel log cannot be read goes without these events."""
    try:
        await _follow(node_name, recorder, kernel_log)
    except (OSError, EOFError) as error:
        log.warning("Cannot watch for system OOM kills", path=kernel_log, err=error)
    await asyncio.Event().wait()


async def _follow(node_name: str, recorder: Recorder, path: str) -> None:
    loop, readable = asyncio.get_running_loop(), Waker()
    with contextlib.ExitStack() as stack:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_CLOEXEC)
        stack.callback(os.close, descriptor)
        os.lseek(descriptor, 0, os.SEEK_END)
        loop.add_reader(descriptor, readable.wake)
        stack.callback(loop.remove_reader, descriptor)
        while await readable.wait():
            # A broken pipe means that unread records were overwritten; the next read goes on after them.
            with contextlib.suppress(BlockingIOError, BrokenPipeError):
                for _ in range(_RECORDS_AT_ONCE):
                    if not (record := os.read(descriptor, _LARGEST_RECORD)):
                        raise EOFError("it is not the kernel's log")
                    if message := describe_kill(record):
                        recorder.warning(node_subject(node_name), "SystemOOM", message)
