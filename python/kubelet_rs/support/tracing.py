"""Spans for OpenTelemetry. Until an exporter is installed, `span` returns one shared object that does nothing.

The current span is a context variable, so a task's spans are children of the span in which the task was made. Whether
a trace is kept is decided once, at its root.
"""

import contextlib
import random
import time
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass(slots=True)
class Span:
    """Times are nanoseconds since the epoch."""

    name: str
    trace_id: bytes
    span_id: bytes
    parent_id: bytes
    attributes: Mapping[str, object]
    began: int
    ended: int = 0
    error: str = ""


_NOTHING = contextlib.nullcontext()
_UNSAMPLED = Span("", b"", b"", b"", {}, 0)
_current: ContextVar[Span | None] = ContextVar("span", default=None)
_exporters: list[tuple[float, Callable[[Span], None]]] = []


@contextlib.contextmanager
def exporting(share: float, export: Callable[[Span], None]) -> Iterator[None]:
    """Hand the finished spans of this share of all traces to `export` until the block ends."""
    _exporters.append((share, export))
    try:
        yield
    finally:
        _exporters.remove((share, export))


def span(name: str, /, **attributes: object) -> contextlib.AbstractContextManager[None]:
    return _record(name, attributes, *_exporters[-1]) if _exporters else _NOTHING


@contextlib.contextmanager
def _record(
    name: str, attributes: Mapping[str, object], share: float, export: Callable[[Span], None]
) -> Iterator[None]:
    parent, own = _current.get(), _UNSAMPLED
    if parent is not _UNSAMPLED and (parent or random.random() < share):
        trace_id, parent_id = (parent.trace_id, parent.span_id) if parent else (random.randbytes(16), b"")
        own = Span(name, trace_id, random.randbytes(8), parent_id, attributes, time.time_ns())
    token = _current.set(own)
    try:
        yield
    except Exception as error:
        if own is not _UNSAMPLED:
            own.error = type(error).__name__  # an error's text could hold a secret
        raise
    finally:
        _current.reset(token)
        if own is not _UNSAMPLED:
            own.ended = time.time_ns()
            export(own)
