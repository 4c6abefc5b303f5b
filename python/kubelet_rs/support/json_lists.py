"""JSON with a long list in it, a piece at a time."""

from collections.abc import Iterable, Iterator, Mapping

from kubelet_rs.support import json

PIECE = 128 << 10


def json_pieces(fields: Mapping[str, object], key: str, items: Iterable[bytes]) -> Iterator[bytes]:
    """An object of `fields`, and last under `key` the list of `items`. A piece ends once it has PIECE bytes."""
    parts, size, separator = [json.dumps({**fields, key: []})[:-2]], 0, b""
    for item in items:
        parts += separator, item
        size, separator = size + len(item), b","
        if size >= PIECE:
            yield b"".join(parts)
            parts, size = [], 0
    yield b"".join([*parts, b"]}"])
