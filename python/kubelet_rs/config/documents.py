"""YAML and JSON as Kubernetes reads them. The result holds only what JSON can: keys are strings, dates stay text.

Values are built from the parser's events without recursion, under limits on depth and on the growth through aliases.
"""

import functools
import re
from json import JSONDecodeError, detect_encoding
from typing import Any

import yaml

from kubelet_rs.config.errors import ConfigError
from kubelet_rs.support import json

MAX_DEPTH = 10_000
MAX_ALIASED_BYTES = 4 << 20

_WORDS: dict[str, bool | None] = {
    form: value
    for words, value in (("y yes on true", True), ("n no off false", False), ("~ null", None))
    for word in words.split()
    for form in (word, word.title(), word.upper())
} | {"": None}
_INTEGER = re.compile(r"[-+]?(0[xX][0-9a-fA-F]{1,16}|0[oO][0-7]{1,22}|0[bB][01]{1,64}|(0[0-7]{0,22})|[1-9][0-9]{0,19})")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")
_JSON_COMMENT = re.compile(r"[\s,]*(//|/\*)")
_MERGE, _NO_KEY = object(), object()
_HINTS = {
    r"\t.*\Z": "YAML is indented with spaces",
    r"\xa0": "there is a no-break space on this line or the one before",
    r"(?m)^```": "remove the ``` around the text",
    r"(?m)^\s*//": "// does not start a comment",
}
"""For a syntax error, by what its line or the one before holds."""


def read_document(path: str) -> object:
    """`parse_document` of a file. Blocks."""
    try:
        with open(path, "rb") as file:
            return parse_document(file.read(), path)
    except OSError as error:
        raise ConfigError(f"{path}: cannot be read: {error.strerror}") from None


def parse_document(data: bytes, name: str) -> object:
    """The first document that is not empty, or None."""
    text = _decode(data, name)
    if text.lstrip().startswith(("{", "//", "/*")):
        try:
            return json.loads(text)
        except JSONDecodeError as error:  # YAML's flow style begins the same way
            if comment := _JSON_COMMENT.match(text, error.pos):
                cause = f"{comment[1]} does not start a comment; remove it, as JSON has none"
                raise ConfigError(f"{name}: line {text.count(chr(10), 0, comment.end()) + 1}: {cause}") from None
    return _parse_yaml(text, name)


def _decode(data: bytes, name: str) -> str:
    try:
        return data.decode(detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{name}: line {line}: the text is not UTF-8; save the file as UTF-8") from None


def _plain_scalar(text: str) -> object:
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "+-.0123456789":
        return text
    if _NOT_FINITE.fullmatch(text):
        raise ValueError(f"{text} is not a number that JSON can hold")
    digits = text.replace("_", "")
    if (match := _INTEGER.fullmatch(digits)) and -(2**63) <= (whole := int(digits, 8 if match[2] else 0)) < 2**64:
        return whole
    if _FLOAT.fullmatch(digits) and abs(number := float(digits)) != float("inf"):
        return int(number) if number.is_integer() and abs(number) < 2**63 else number
    return text


class _Builder:
    """Makes one document's value."""

    def __init__(self) -> None:
        self.value: object = None
        self._open: list[list[Any]] = []
        """For each collection that has begun: itself, its anchor, and the key that awaits a value."""
        self._anchors: dict[str, object] = {}
        self._aliased = 0

    def begin(self, collection: object, anchor: str | None) -> None:
        if len(self._open) >= MAX_DEPTH:
            raise ValueError(f"nested more than {MAX_DEPTH} levels deep")
        self._open.append([collection, anchor, _NO_KEY])

    def end(self) -> None:
        collection, anchor, _ = self._open.pop()
        self.add(collection, anchor)

    def alias(self, anchor: str) -> None:
        if anchor not in self._anchors:
            raise ValueError("an alias refers to nothing before it; a value that starts with * needs quotes")
        try:
            copy = json.dumps(self._anchors[anchor])  # a copy, so that filling in one place leaves the other alone
        except TypeError:
            raise ValueError("aliases are nested too deep") from None
        self._aliased += len(copy)
        if self._aliased > MAX_ALIASED_BYTES:
            raise ValueError("aliases expand to too much")
        self.add(json.loads(copy), None)

    def begin_merge(self) -> bool:
        """False where no key is due, so that `<<` is mere text."""
        if not (self._open and isinstance((top := self._open[-1])[0], dict) and top[2] is _NO_KEY):
            return False
        top[2] = _MERGE
        return True

    def add(self, value: object, anchor: str | None) -> None:
        if anchor:
            self._anchors[anchor] = value
        if not self._open:
            self.value = value
            return
        collection, _, key = top = self._open[-1]
        if isinstance(collection, list):
            collection.append(value)
        elif key is _NO_KEY:
            if value is None or isinstance(value, (dict, list)):
                raise ValueError("a key must be a string")
            top[2] = value if isinstance(value, str) else str(value).lower()
        else:
            top[2] = _NO_KEY
            if key is not _MERGE:
                collection[key] = value
                return
            for other in value if isinstance(value, list) else [value]:
                if not isinstance(other, dict):
                    raise ValueError("<< takes a mapping, or a list of mappings")
                collection.update({name: item for name, item in other.items() if name not in collection})


def _parse_yaml(text: str, name: str) -> object:
    builder, value_of = _Builder(), functools.lru_cache(_plain_scalar)
    event: Any = None
    try:
        for event in iter(getattr(yaml, "CBaseLoader", yaml.BaseLoader)(text).get_event, None):
            if (kind := type(event)) is yaml.ScalarEvent:
                plain = event.tag.endswith((":int", ":float", ":bool", ":null")) if event.tag else not event.style
                if not (plain and event.value == "<<" and builder.begin_merge()):
                    builder.add(value_of(event.value) if plain else event.value, event.anchor)
            elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
                builder.begin({} if kind is yaml.MappingStartEvent else [], event.anchor)
            elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
                builder.end()
            elif kind is yaml.AliasEvent:
                builder.alias(event.anchor or "")
            elif kind is yaml.DocumentEndEvent and builder.value is not None:
                break
    except yaml.MarkedYAMLError as error:
        line = (error.problem_mark or event.start_mark).line
        near = "\n".join(text.split("\n")[max(line - 1, 0) : line + 1])
        hint = next((f"({hint})" for sign, hint in _HINTS.items() if re.search(sign, near)), None)
        cause = " ".join(filter(None, (error.problem, error.context, hint)))
        raise ConfigError(f"{name}: line {line + 1}: {cause}") from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position)
        raise ConfigError(f"{name}: line {line + 1}: {error.reason}") from None
    except ValueError as error:
        raise ConfigError(f"{name}: line {event.start_mark.line + 1 if event else 1}: {error}") from None
    return builder.value
