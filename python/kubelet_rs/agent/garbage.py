"""When to look for reference cycles among old objects, and to give free memory back.

A full collection visits every object of every pod while the event loop stands still. Python would make one whenever
the heap has grown by a quarter. Here it is made only when the heap has grown by more than the pods explain, which is
rare, since what belongs to a pod is freed without the collector. Young objects are collected as usual.
"""

import asyncio
import gc
import sys
import time
from collections.abc import Callable

from kubelet_rs._native import trim_heap
from kubelet_rs.support.logging import get_logger
from kubelet_rs.support.tasks import in_thread

log = get_logger(__name__)

PERIOD = 60.0
_UNEXPLAINED = 1.25
_PODS_LIKE_THE_REST = 400
"""The agent without pods has as many objects as this many of them."""


async def collect_when_needed(pods: Callable[[], int]) -> None:
    def density() -> float:
        return sys.getallocatedblocks() / (pods() + _PODS_LIKE_THE_REST)

    usual = gc.get_threshold()
    gc.set_threshold(2000, 5, 1 << 30)
    try:
        known = density()
        while True:
            await asyncio.sleep(PERIOD)
            if density() > known * _UNEXPLAINED:
                began = time.monotonic()
                log.v(2, "Collected garbage", objects=gc.collect(), seconds=time.monotonic() - began)
                known = density()
            await in_thread(trim_heap)
    finally:
        gc.set_threshold(*usual)
