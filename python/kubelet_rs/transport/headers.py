"""HPACK (RFC 7541) for a client that reads a few fields of a reply.

Undoing the Huffman code of every field would be most of a request's cost. Here a value stays as it came until it is
asked for. That hides the sizes of the table's entries, but indices count from the newest, so it does no harm to keep
entries that the server has dropped.
"""

import functools
from collections import deque

from hpack.exceptions import HPACKError
from hpack.huffman_table import decode_huffman
from hpack.table import HeaderTable

from kubelet_rs.transport.exchange import Fields

_Text = tuple[bool, bytes]  # whether it is Huffman-coded, and its bytes
_STATIC = [(name, (False, value)) for name, value in HeaderTable.STATIC_TABLE]
_MOST_ENTRIES, _SHORT = 4096 // 32, 64
_WANTED = (b":status", b"retry-after", b"grpc-status", b"grpc-message")


def _string(text: str) -> bytes:
    data = text.encode()
    if len(data) < 127:
        return bytes((len(data),)) + data
    head, rest = bytearray(b"\x7f"), len(data) - 127
    while rest >= 128:
        head.append(rest & 127 | 128)
        rest >>= 7
    head.append(rest)
    return bytes(head) + data


@functools.lru_cache(maxsize=32)
def _encode_fields(fields: Fields) -> bytes:
    return b"".join(b"\x10" + _string(name) + _string(value) for name, value in fields)


def encode_request(method: str, authority: str, path: str, fields: Fields, scheme: str = "https") -> bytes:
    """Every field is a literal that stays out of the server's table."""
    head = _encode_fields(((":method", method), (":scheme", scheme), (":authority", authority)))
    return b"".join((head, b"\x04", _string(path), _encode_fields(fields)))


_decode_short = functools.lru_cache(maxsize=128)(decode_huffman)


def _plain(text: _Text) -> bytes:
    coded, data = text
    if not coded:
        return data
    return _decode_short(data) if len(data) <= _SHORT else decode_huffman(data)


def _integer(block: bytes, at: int, mask: int) -> tuple[int, int]:
    value = block[at] & mask
    if value < mask:
        return value, at + 1
    for shift in range(0, 35, 7):
        at += 1
        value += (block[at] & 127) << shift
        if block[at] < 128:
            return value, at + 1
    raise ValueError("a number in the header is too long")


def _text(block: bytes, at: int) -> tuple[_Text, int]:
    size, start = _integer(block, at, 127)
    if start + size > len(block):
        raise ValueError("the header is cut short")
    return (block[at] >= 128, block[start : start + size]), start + size


class ReplyDecoder:
    """One for each connection. It must see every header block, in order."""

    def __init__(self) -> None:
        self._table: deque[tuple[bytes, _Text]] = deque(maxlen=_MOST_ENTRIES)

    def _entry(self, index: int) -> tuple[bytes, _Text]:
        if not index:
            raise IndexError
        return _STATIC[index - 1] if index <= len(_STATIC) else self._table[index - len(_STATIC) - 1]

    def decode(self, block: bytes) -> tuple[int, dict[bytes, bytes]]:
        """The status (0 in trailers) and the other wanted fields. Raises ValueError."""
        found: dict[bytes, bytes] = {}
        at = 0
        try:
            while at < len(block):
                first = block[at]
                if first & 0x80:
                    index, at = _integer(block, at, 127)
                    name, value = self._entry(index)
                elif first & 0xE0 == 0x20:  # a new size for the table
                    _, at = _integer(block, at, 31)
                    continue
                else:
                    index, at = _integer(block, at, 63 if first & 0x40 else 15)
                    if index:
                        name = self._entry(index)[0]
                    else:
                        coded, at = _text(block, at)
                        name = _plain(coded)
                    value, at = _text(block, at)
                    if first & 0x40:
                        self._table.appendleft((name, value))
                if name in _WANTED:
                    found[name] = _plain(value)
        except (IndexError, HPACKError):
            raise ValueError("the header is malformed") from None
        return int(found.pop(b":status", 0)), found
