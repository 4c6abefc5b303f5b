"""The standard library's JSON, made to refuse what orjson refuses."""

import json
import re
from typing import Any

_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")


def _refuse(word: str) -> None:
    raise ValueError(f"{word} is not a JSON value")


def loads(data: bytes | str) -> Any:
    text = data if isinstance(data, str) else data.decode()
    try:
        value = json.loads(text, parse_constant=_refuse)
        if _SURROGATE.search(text):
            json.dumps(value, ensure_ascii=False).encode()  # fails if one has no partner
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None
    return value


def dumps(value: object, separators: tuple[str, str] = (",", ":"), **options: Any) -> bytes:
    try:
        return json.dumps(value, ensure_ascii=False, allow_nan=False, separators=separators, **options).encode()
    except (ValueError, RecursionError) as error:
        raise TypeError(str(error)) from None
