"""Times and durations as Kubernetes writes them."""

import functools
import re
import time
from datetime import datetime

_UNITS = {"ns": 1e-9, "us": 1e-6, "\u00b5s": 1e-6, "\u03bcs": 1e-6, "ms": 1e-3, "s": 1.0, "m": 60.0, "h": 3600.0}
_PART = re.compile(rf"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)({'|'.join(_UNITS)})")
_DURATION = re.compile(f"(?:{_PART.pattern})+")


def format_time(seconds: float) -> str:
    """RFC 3339 to the second."""
    return _format_second(int(seconds))


@functools.lru_cache(maxsize=256)
def _format_second(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def format_micro_time(seconds: float) -> str:
    return f"{format_time(seconds)[:-1]}.{int(seconds % 1 * 1e6):06d}Z"


def parse_time(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()


def parse_duration(text: str) -> float:
    """Seconds in a Go duration such as `1h30m` or `100ms`."""
    body = text[1:] if text[:1] in ("+", "-") else text
    if body == "0":
        return 0.0
    if not _DURATION.fullmatch(body):
        raise ValueError(f'"{text}" is not a duration such as 30s or 1h5m')
    return (-1 if text[0] == "-" else 1) * sum(float(number) * _UNITS[unit] for number, unit in _PART.findall(body))


def format_duration(seconds: float) -> str:
    """The form that Go prints: `1m0s`, `100ms`."""
    nanos = round(abs(seconds) * 1e9)
    sign = "-" if seconds < 0 and nanos else ""

    def decimal(amount: int, digits: int) -> str:
        whole, fraction = divmod(amount, 10**digits)
        return f"{whole}.{fraction:0{digits}d}".rstrip("0").rstrip(".")

    for unit, digits in (("ns", 0), ("\u00b5s", 3), ("ms", 6)):
        if 0 < nanos < 10 ** (digits + 3):
            return f"{sign}{decimal(nanos, digits)}{unit}"
    minutes, rest = divmod(nanos, 60 * 10**9)
    hours, minutes = divmod(minutes, 60)
    return sign + (f"{hours}h{minutes}m" if hours else f"{minutes}m" if minutes else "") + f"{decimal(rest, 9)}s"
