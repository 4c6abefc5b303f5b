"""KubeletConfiguration files: --config, then each drop-in of --config-dir as a JSON merge patch over the result."""

import os
from collections.abc import Callable, Iterator

from kubelet_rs.config import kinds
from kubelet_rs.config.documents import read_document
from kubelet_rs.config.errors import ConfigError
from kubelet_rs.config.settings import SETTINGS, Config
from kubelet_rs.config.table import DEFAULT_EVICTION_HARD
from kubelet_rs.model.api import Json

HEADER = {"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration"}

_BY_PATH = {setting.path: name for name, setting in SETTINGS.items() if setting.path}
_PARENTS = {path[:at] for path in _BY_PATH for at, character in enumerate(path) if character == "."}

Warn = Callable[..., None]


class FileSettings:
    """The values that the files come to, and the file from which each came."""

    def __init__(self, config: str, config_dir: str, warn: Warn) -> None:
        self._warn = warn
        self.origins: dict[str, str] = {}
        self.values: Json = {name: row.default if config else row.flag_default for name, row in SETTINGS.items()}
        if config:
            self._apply_main(config)
        if config_dir:
            for path in self._drop_ins(config_dir):
                self._apply_drop_in(path)

    def _apply_main(self, path: str) -> None:
        given = {name: value for name, value in self._read(path).items() if not _unset(name, value)}
        for name, value in given.items():
            if SETTINGS[name].kind is kinds.PATH and value and not os.path.isabs(value):
                given[name] = os.path.abspath(os.path.join(os.path.dirname(path), value))
        if "node_status_update_frequency" in given:
            given.setdefault("node_status_report_frequency", given["node_status_update_frequency"])
        if given.get("max_parallel_image_pulls", 1) > 1:
            given.setdefault("serialize_image_pulls", False)
        if given.get("merge_default_eviction_settings"):
            given["eviction_hard"] = DEFAULT_EVICTION_HARD | given.get("eviction_hard", {})
        self.values |= given

    def _apply_drop_in(self, path: str) -> None:
        removed: dict[str, list[str]] = {}
        for name, value in self._read(path, removed).items():
            if _unset(name, value):
                value = {} if name == "eviction_hard" else SETTINGS[name].default
            elif isinstance(value, dict):
                value = {key: item for key, item in (self.values[name] | value).items() if key not in removed[name]}
            self.values[name] = value

    def _drop_ins(self, folder: str) -> Iterator[str]:
        try:
            names = sorted(os.listdir(folder))
        except OSError as error:
            raise ConfigError(f"--config-dir: {folder}: cannot be read: {error.strerror}") from None
        for path in (os.path.join(folder, name) for name in names):
            if os.path.isdir(path) and not os.path.islink(path):
                yield from self._drop_ins(path)
            elif path.endswith(".conf"):
                yield path
            else:
                self._warn("Skipping a file in --config-dir, as its name does not end in .conf", file=path)

    def _read(self, path: str, removed: dict[str, list[str]] | None = None) -> Json:
        """The file's values, None for a null. `removed` gets the keys of each mapping that are null."""
        document = read_document(path)
        if not isinstance(document, dict):
            cause = "the file is empty" if document is None else kinds.unexpected("a KubeletConfiguration", document)
            raise ConfigError(f"{path}: {cause}")
        for key, wanted in reversed(HEADER.items()):
            if (found := document.pop(key, None)) != wanted:
                cause = f"missing; add `{key}: {wanted}`" if found is None else kinds.unexpected(wanted, found)
                raise ConfigError(f"{path}: {key}: {cause}")
        if isinstance(tracing := document.get("tracing"), dict) and not self.values["tracing_endpoint"]:
            tracing["endpoint"] = tracing.get("endpoint") or "localhost:4317"
        values: Json = {}
        for name, raw in self._fields(path, document, ""):
            try:
                values[name] = None if raw is None else SETTINGS[name].kind.from_file(raw)
            except ValueError as error:
                raise ConfigError(f"{path}: {SETTINGS[name].path}: {error}") from None
            if removed is not None and isinstance(raw, dict):
                removed[name] = [key for key, item in raw.items() if item is None]
            self.origins[name] = path
        return values

    def _fields(self, file: str, mapping: Json, prefix: str) -> Iterator[tuple[str, object]]:
        for key, value in mapping.items():
            path = prefix + key
            if "." in key or not (path in _BY_PATH or path in _PARENTS):
                meant = next((known for known in _BY_PATH if known.lower() == path.lower() and known != path), "")
                self._warn("Ignoring an unknown field", file=file, field=path, **({"meant": meant} if meant else {}))
            elif path in _BY_PATH:
                yield _BY_PATH[path], value
            elif value is None:
                yield from ((name, None) for known, name in _BY_PATH.items() if known.startswith(f"{path}."))
            elif isinstance(value, dict):
                yield from self._fields(file, value, f"{path}.")
            else:
                raise ConfigError(f"{file}: {path}: {kinds.unexpected('a mapping', value)}")


def _unset(name: str, value: object) -> bool:
    return value is None or not (value or SETTINGS[name].keeps_zero)


def with_flags(files: FileSettings, flags: Json) -> Config:
    """A flag replaces the files' value whole, but for feature gates, which add to them."""
    gates = files.values["feature_gates"] | flags.get("feature_gates", {})
    return Config(**files.values | flags | {"feature_gates": gates})
