"""Pages that grow with the number of pods are made in pieces, so that none of them holds up the event loop."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from kubelet_rs.support import json

T = TypeVar("T")

BATCH = 256


def batches(items: Sequence[T]) -> Iterator[Sequence[T]]:
    return (items[at : at + BATCH] for at in range(0, len(items), BATCH))


def json_pieces(fields: Mapping[str, object], key: str, lists: Iterable[Sequence[object]]) -> Iterator[bytes]:
    """An object of `fields`, and last under `key` all the lists as one."""
    yield json.dumps({**fields, key: []})[:-2]
    separator = b""
    for items in filter(None, lists):
        yield separator + json.dumps(items)[1:-1]
        separator = b","
    yield b"]}"
