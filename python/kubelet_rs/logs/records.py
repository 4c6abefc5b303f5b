"""Turns the bytes of a log file into the text that a container wrote, with no I/O.

A record is one line of the file: `TIME STREAM TAGS TEXT`. The tag P marks a piece of a line that the runtime split, and
F its last piece. Docker's JSON records, which cri-dockerd leaves, are read too. Anything else is skipped.
"""

import functools
import re
from dataclasses import dataclass
from datetime import datetime

from kubelet_rs.support import json

_TIME = re.compile(rb"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(?:\.(\d{1,9}))?(Z|[+-]\d\d:\d\d)")
_STREAMS = (b"stdout", b"stderr")
_MAX_PENDING = 256 << 10

Record = tuple[bytes, bytes, bytes]
"""Time, stream and text. The text ends with a newline if its line does."""


@dataclass(frozen=True, slots=True)
class LogOptions:
    follow: bool = False
    timestamps: bool = False
    tail: int | None = None
    since: float | None = None
    limit: int | None = None
    stream: bytes = b""
    """b"stdout" or b"stderr" for that one alone."""


def parse_record(line: bytes) -> Record | None:
    """`line` is without its newline."""
    parts = line.split(b" ", 3)
    if len(parts) == 4 and parts[1] in _STREAMS and line[:1] != b"{":
        stamp, stream, tags, text = parts
        return stamp, stream, text if tags == b"P" or tags.startswith(b"P:") else text + b"\n"
    try:
        entry = json.loads(line)
        return entry["time"].encode(), entry["stream"].encode(), entry["log"].encode()
    except (ValueError, LookupError, TypeError, AttributeError):
        return None


@functools.lru_cache(maxsize=16)
def _epoch(second: bytes) -> float:
    try:
        return datetime.fromisoformat(second.decode()).timestamp()
    except ValueError:
        return 0.0


def seconds_of(stamp: bytes) -> float:
    """Since the epoch; 0 for what is no time."""
    match = _TIME.fullmatch(stamp)
    return _epoch(match[1] + match[3]) + float(b"0." + (match[2] or b"0")) if match else 0.0


def _fixed_width(stamp: bytes) -> bytes:
    if len(stamp) == 30 and stamp[-1:] == b"Z":
        return stamp
    match = _TIME.fullmatch(stamp)
    return b"%s.%s%s" % (match[1], (match[2] or b"").ljust(9, b"0"), match[3]) if match else stamp


class Decoder:
    """Takes a file's bytes in pieces of any size. It applies all options but `follow` and `tail`."""

    def __init__(self, options: LogOptions) -> None:
        self._options, self._left = options, options.limit
        self._pending, self._mid_line = b"", False

    @property
    def full(self) -> bool:
        """Whether the byte limit is reached."""
        return self._left == 0

    def feed(self, data: bytes) -> bytes:
        *lines, self._pending = (self._pending + data).split(b"\n")
        if len(self._pending) > _MAX_PENDING:
            lines += self._split_pending()
        return self._render(lines)

    def end_of_file(self) -> bytes:
        """The text of a last record that a crash cut short."""
        line, self._pending = self._pending, b""
        return self._render([line]) if line else b""

    def _split_pending(self) -> list[bytes]:
        """A runtime may be set never to split lines. Passing on what has come as a piece keeps memory bounded."""
        parts = self._pending.split(b" ", 3)
        if len(parts) < 4 or parts[1] not in _STREAMS:
            self._pending = b"?"
            return []
        self._pending = b" ".join([*parts[:3], b""])
        return [b" ".join([*parts[:2], b"P", parts[3]])]

    def _render(self, lines: list[bytes]) -> bytes:
        options, out = self._options, []
        for stamp, stream, text in filter(None, map(parse_record, lines)):
            if options.stream and stream != options.stream:
                continue
            if options.since is not None and seconds_of(stamp) < options.since:
                continue
            if options.timestamps:
                if not self._mid_line:
                    out.append(_fixed_width(stamp) + b" ")
                self._mid_line = text[-1:] != b"\n"
            out.append(text)
        result = b"".join(out)
        if self._left is not None:
            result = result[: self._left]
            self._left -= len(result)
        return result
