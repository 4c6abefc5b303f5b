"""Work that grows with the number of pods is done in pieces, so that none of it holds up the event loop."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from kubelet_rs.support import json

T = TypeVar("T")

BATCH = 256
TURN = 0.002
"""Seconds of work after which the event loop gets a turn."""


async def paced(items: Iterable[T]) -> AsyncIterator[T]:
    """Other tasks may run between two items, so `items` must not be a view of something that they change."""
    until = time.monotonic() + TURN
    for item in items:
        yield item
        if time.monotonic() > until:
            await asyncio.sleep(0)
            until = time.monotonic() + TURN


def batches(items: Sequence[T]) -> Iterator[Sequence[T]]:
    return (items[at : at + BATCH] for at in range(0, len(items), BATCH))


def _encoded(items: Sequence[object]) -> bytes:
    return json.dumps(items)[1:-1]


def json_pieces(
    fields: Mapping[str, object],
    key: str,
    lists: Iterable[Sequence[T]],
    encode: Callable[[Sequence[T]], bytes] = _encoded,
) -> Iterator[bytes]:
    """An object of `fields`, and last under `key` all the lists as one. `encode` gives a list without its brackets."""
    yield json.dumps({**fields, key: []})[:-2]
    separator = b""
    for items in filter(None, lists):
        yield separator + encode(items)
        separator = b","
    yield b"]}"
