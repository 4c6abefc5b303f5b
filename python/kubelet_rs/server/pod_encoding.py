"""A Pod in Kubernetes' protobuf form, from its JSON form."""

import os
import re
from collections.abc import Mapping
from typing import Any

from kubelet_rs import _native, generated
from kubelet_rs.generated.core import Pod
from kubelet_rs.model.api import Json
from kubelet_rs.support import json
from kubelet_rs.support.clock import parse_time

with open(os.path.join(os.path.dirname(generated.__file__), "pod.schema")) as _file:
    _SCHEMA = _file.read()
_DECLARATION = re.compile(r"^([A-Z]\w*)(.*(?:\n .*)*)", re.MULTILINE)
_FIELD = re.compile(r"(\w+):([\[{]?)(\w+)")


class PodEncoder:
    def __init__(self) -> None:
        self._codec = _native.Codec(_SCHEMA)
        self._fields: dict[str, list[tuple[str, str, str]]] = {
            message: _FIELD.findall(fields) for message, fields in _DECLARATION.findall(_SCHEMA)
        }
        """The name of each, the bracket of a list or a map, and its type."""

    def encode(self, pod: Pod) -> bytes:
        return self._codec.encode("k8s.io.api.core.v1.Pod", self._message(pod, "Pod"))

    def _value(self, value: Any, kind: str) -> object:
        match kind:
            case "Time":
                return {"seconds": int(parse_time(value)), "nanos": 0}
            case "Quantity":
                return {"string": str(value)}
            case "IntOrString":
                return {"type": 1, "strVal": value} if isinstance(value, str) else {"type": 0, "intVal": value}
            case "FieldsV1":
                return {"Raw": json.dumps(value)}
        return self._message(value, kind) if kind in self._fields else value

    def _message(self, value: Mapping[str, Any], message: str) -> Json:
        result: Json = {}
        for name, bracket, kind in self._fields[message]:
            item = value if name.startswith("inline_") else value.get(name)
            if item is None:
                continue
            if bracket == "[":
                result[name] = [self._value(each, kind) for each in item]
            elif bracket == "{":
                result[name] = {key: self._value(each, kind) for key, each in item.items()}
            else:
                result[name] = self._value(item, kind)
        return result
