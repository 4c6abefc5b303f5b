"""JSON as compact UTF-8 bytes. `loads` raises ValueError, and the others TypeError.

orjson does the work. On a Python that it has no wheel for yet, the standard library stands in, several times slower
but as strict, so that an installation never needs a compiler.
"""

import functools
from collections.abc import Callable
from typing import Any

loads: Callable[[bytes | str], Any]
dumps: Callable[..., bytes]
"""Takes `default`, which turns an unknown kind of value into a known one."""
dumps_sorted: Callable[[object], bytes]
dumps_indented: Callable[[object], bytes]

try:
    import orjson
except ImportError:
    from kubelet_rs.support import plain_json

    FAST, loads, dumps = False, plain_json.loads, plain_json.dumps
    dumps_sorted = functools.partial(dumps, sort_keys=True)
    dumps_indented = functools.partial(dumps, indent=2, separators=(",", ": "))
else:
    FAST, loads, dumps = True, orjson.loads, orjson.dumps
    dumps_sorted = functools.partial(dumps, option=orjson.OPT_SORT_KEYS)
    dumps_indented = functools.partial(dumps, option=orjson.OPT_INDENT_2)
