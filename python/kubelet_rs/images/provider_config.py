"""Reads and checks the CredentialProviderConfig file, or a folder of them."""

import os
from dataclasses import dataclass
from typing import Any, TypeVar

from kubelet_rs.config.documents import read_document
from kubelet_rs.config.errors import ConfigError
from kubelet_rs.support.clock import parse_duration

T = TypeVar("T")

_VERSIONS = ("v1", "v1beta1", "v1alpha1")
_PLUGIN_GROUP = "credentialprovider.kubelet.k8s.io"
_NOUNS: dict[type, str] = {str: "a string", list: "a list", dict: "a map", bool: "true or false"}


@dataclass(frozen=True, slots=True)
class TokenAttributes:
    audience: str
    cache_by_token: bool
    require_account: bool
    required_annotations: tuple[str, ...]
    optional_annotations: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class ProviderConfig:
    name: str
    command: tuple[str, ...]
    env: dict[str, str]
    api_version: str
    patterns: tuple[str, ...]
    cache_seconds: float
    token: TokenAttributes | None


class _Fields:
    """A map in the file, whose errors name the file and the field."""

    def __init__(self, value: object, file: str, path: str, known: str) -> None:
        self._file, self._path = file, path
        if not isinstance(value, dict):
            raise ConfigError(f"{file}: {path.rstrip('.') or 'the document'} must be a map")
        self._values: dict[str, Any] = value
        for name in value:
            if name not in known.split():
                raise self.error(name, "is not a known field")

    def error(self, name: str, cause: str) -> ConfigError:
        return ConfigError(f"{self._file}: {self._path}{name} {cause}")

    def get(self, name: str, kind: type[T], default: T | None = None) -> T:
        value = self._values.get(name)
        if value is None and default is not None:
            return default
        if value is None or (default is None and value in ("", [])):
            raise self.error(name, "is required")
        if not isinstance(value, kind):
            raise self.error(name, f"must be {_NOUNS[kind]}")
        return value

    def choice(self, name: str, *allowed: str) -> str:
        if (value := self.get(name, str)) not in allowed:
            raise self.error(name, f'is "{value}", but must be {" or ".join(allowed)}')
        return value

    def strings(self, name: str, required: bool = False) -> tuple[str, ...]:
        values = self.get(name, list, None if required else [])
        if not all(isinstance(value, str) for value in values):
            raise self.error(name, "must be a list of strings")
        return tuple(values)

    def child(self, name: str, known: str) -> "_Fields | None":
        value = self._values.get(name)
        return None if value is None else _Fields(value, self._file, f"{self._path}{name}.", known)

    def children(self, name: str, known: str, required: bool = False) -> list["_Fields"]:
        values = self.get(name, list, None if required else [])
        return [_Fields(value, self._file, f"{self._path}{name}[{at}].", known) for at, value in enumerate(values)]


def _token_attributes(provider: _Fields) -> TokenAttributes | None:
    required_key, optional_key = "requiredServiceAccountAnnotationKeys", "optionalServiceAccountAnnotationKeys"
    known = f"serviceAccountTokenAudience cacheType requireServiceAccount {required_key} {optional_key}"
    if not (fields := provider.child("tokenAttributes", known)):
        return None
    provider.choice("apiVersion", f"{_PLUGIN_GROUP}/v1")
    required, optional = fields.strings(required_key), fields.strings(optional_key)
    require_account = fields.get("requireServiceAccount", bool)
    if required and not require_account:
        raise fields.error("requireServiceAccount", f"must be true when {required_key} is set")
    if len({*required, *optional}) < len(required + optional):
        raise fields.error(required_key, f"and {optional_key} must name each key only once")
    by_token = fields.choice("cacheType", "Token", "ServiceAccount") == "Token"
    return TokenAttributes(
        fields.get("serviceAccountTokenAudience", str), by_token, require_account, required, optional
    )


def _provider(fields: _Fields, bin_dir: str) -> ProviderConfig:
    name = fields.get("name", str)
    if "/" in name or " " in name or name in (".", ".."):
        raise fields.error("name", "must be a plain file name")
    try:
        cache_seconds = parse_duration(fields.get("defaultCacheDuration", str))
    except ValueError as error:
        raise fields.error("defaultCacheDuration", f"is wrong: {error}") from None
    if cache_seconds < 0:
        raise fields.error("defaultCacheDuration", "must not be negative")
    program = os.path.abspath(os.path.join(bin_dir, name))
    if not os.path.isfile(program) or not os.access(program, os.X_OK):
        raise fields.error("name", f"names {program}, which is not an executable file")
    return ProviderConfig(
        name=name,
        command=(program, *fields.strings("args")),
        env={entry.get("name", str): entry.get("value", str, "") for entry in fields.children("env", "name value")},
        api_version=fields.choice("apiVersion", *(f"{_PLUGIN_GROUP}/{version}" for version in _VERSIONS)),
        patterns=fields.strings("matchImages", required=True),
        cache_seconds=cache_seconds,
        token=_token_attributes(fields),
    )


def _files(path: str) -> list[str]:
    try:
        names = sorted(name for name in os.listdir(path) if name.endswith((".json", ".yaml", ".yml")))
    except NotADirectoryError:
        return [path]
    except OSError as error:
        raise ConfigError(f"{path}: cannot read the credential providers: {error.strerror}") from None
    if not names:
        raise ConfigError(f"{path}: the folder has no .json, .yaml or .yml file of credential providers")
    return [os.path.join(path, name) for name in names]


def load_providers(path: str, bin_dir: str) -> list[ProviderConfig]:
    """Raises ConfigError."""
    providers: dict[str, ProviderConfig] = {}
    for file in _files(path):
        document = _Fields(read_document(file), file, "", "apiVersion kind providers")
        document.choice("kind", "CredentialProviderConfig")
        document.choice("apiVersion", *(f"kubelet.config.k8s.io/{version}" for version in _VERSIONS))
        known = "name matchImages defaultCacheDuration apiVersion args env tokenAttributes"
        for fields in document.children("providers", known, required=True):
            provider = _provider(fields, bin_dir)
            if providers.setdefault(provider.name, provider) is not provider:
                raise fields.error("name", f'repeats "{provider.name}"')
    return list(providers.values())
