"""Profiles in the format that `go tool pprof` reads."""

import gzip
import time
from collections.abc import Sequence
from typing import NamedTuple

from kubelet_rs import _native

CODEC = _native.Codec("""
package pprof
Profile sample_type:[ValueType] sample:[Sample] mapping:[Mapping] location:[Location] function:[Function]
    string_table:[string] 9=time_nanos:int64 duration_nanos:int64
ValueType type:int64 unit:int64
Sample location_id:[uint64] value:[int64]
Mapping id:uint64 5=filename:int64 7=has_functions:bool has_filenames:bool has_line_numbers:bool
Location id:uint64 mapping_id:uint64 4=line:[Line]
Line function_id:uint64 line:int64
Function id:uint64 name:int64 4=filename:int64
""")


class Place(NamedTuple):
    function: str
    file: str = ""
    line: int = 0


Stack = tuple[Place, ...]
"""The innermost call first."""


class Profile:
    def __init__(self, *columns: tuple[str, str]) -> None:
        """Each column is what is counted, and its unit. pprof shows the last by default."""
        self._columns, self._began = columns, time.time_ns()
        self._samples: dict[Stack, Sequence[int]] = {}

    def add(self, stack: Stack, *values: int) -> None:
        earlier = self._samples.get(stack)
        self._samples[stack] = [sum(pair) for pair in zip(earlier, values, strict=True)] if earlier else values

    def text(self) -> bytes:
        lines = [" ".join(f"{kind}/{unit}" for kind, unit in self._columns)]
        for stack, values in sorted(self._samples.items(), key=lambda sample: -sample[1][-1]):
            lines += ["", " ".join(map(str, values)), *(f"#\t{name}\t{file}:{line}" for name, file, line in stack)]
        return "\n".join([*lines, ""]).encode(errors="replace")

    def encode(self) -> bytes:
        strings = {"": 0}
        functions: dict[tuple[str, str], int] = {}
        places: dict[Place, int] = {}

        def string(text: str) -> int:
            return strings.setdefault(text, len(strings))

        def location(place: Place, number: int) -> dict[str, object]:
            function = functions.setdefault((place.function, place.file), len(functions) + 1)
            return {"id": number, "mapping_id": 1, "line": [{"function_id": function, "line": place.line}]}

        samples = [
            {"location_id": [places.setdefault(place, len(places) + 1) for place in stack], "value": values}
            for stack, values in self._samples.items()
        ]
        resolved = {"has_functions": True, "has_filenames": True, "has_line_numbers": True}
        profile = {
            "sample_type": [{"type": string(kind), "unit": string(unit)} for kind, unit in self._columns],
            "sample": samples,
            "mapping": [{"id": 1, "filename": string("kubelet-rs"), **resolved}],
            "location": [location(place, number) for place, number in places.items()],
            "function": [
                {"id": n, "name": string(name), "filename": string(file)} for (name, file), n in functions.items()
            ],
            "string_table": [text.encode(errors="replace") for text in strings],
            "time_nanos": self._began,
            "duration_nanos": time.time_ns() - self._began,
        }
        return gzip.compress(CODEC.encode("pprof.Profile", profile), 1)
