"""A kubeconfig file, reduced to the cluster and the user of its current context."""

import base64
import binascii
import os
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from kubelet_rs.config import kinds
from kubelet_rs.config.documents import read_document
from kubelet_rs.config.errors import ConfigError
from kubelet_rs.model.api import Json

_EXEC_VERSIONS = ("client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1")
_UNSUPPORTED = ("auth-provider", "username", "password", "as", "as-uid", "as-groups", "as-user-extra")


@dataclass(frozen=True, slots=True)
class Pem:
    """PEM text that is given in place, or by the name of a file that may change."""

    file: str = ""
    data: bytes = field(default=b"", repr=False)

    def __bool__(self) -> bool:
        return bool(self.file or self.data)

    def read(self) -> bytes:
        if self.data or not self.file:
            return self.data
        with open(self.file, "rb") as file:
            return file.read()


@dataclass(frozen=True, slots=True)
class ExecPlugin:
    api_version: str
    command: str
    args: tuple[str, ...] = ()
    env: dict[str, str] = field(default_factory=dict, repr=False)
    cluster: Json | None = None
    """What the plugin is told about the cluster, if it asks."""
    install_hint: str = ""


@dataclass(frozen=True, slots=True)
class Kubeconfig:
    path: str
    server: str
    authority: Pem = field(default_factory=Pem)
    insecure: bool = False
    server_name: str = ""
    proxy_url: str = field(default="", repr=False)
    certificate: Pem = field(default_factory=Pem)
    key: Pem = field(default_factory=Pem)
    token: str = field(default="", repr=False)
    token_file: str = ""
    plugin: ExecPlugin | None = None


class _Section:
    """A mapping of the file, with typed access whose errors say where they are."""

    def __init__(self, file: str, place: str, content: object) -> None:
        self._file, self._place = file, place
        if not isinstance(content, dict | None):
            raise ConfigError(f"{file}: {place.rstrip('.') or 'the file'}: {kinds.unexpected('a mapping', content)}")
        self.content: Json = content or {}

    def fault(self, key: str, cause: object) -> ConfigError:
        return ConfigError(f"{self._file}: {self._place}{key}: {cause}")

    def get(self, key: str, kind: kinds.Kind = kinds.TEXT, default: object = "") -> Any:
        try:
            return default if self.content.get(key) is None else kind.from_file(self.content[key])
        except ValueError as error:
            raise self.fault(key, error) from None

    def part(self, key: str) -> "_Section":
        return _Section(self._file, f"{self._place}{key}.", self.content.get(key))

    def items(self, key: str) -> list["_Section"]:
        items = self.content.get(key) or []
        if not isinstance(items, list):
            raise self.fault(key, kinds.unexpected("a list", items))
        return [_Section(self._file, f"{self._place}{key}[{index}].", item) for index, item in enumerate(items)]

    def named(self, kind: str, name: str) -> "_Section":
        for item in self.items(f"{kind}s"):
            if item.get("name") == name:
                return item.part(kind)
        raise self.fault(f"{kind}s", f'there is no {kind} named "{name}"')

    def path(self, key: str) -> str:
        name = self.get(key)
        return os.path.abspath(os.path.join(os.path.dirname(self._file), name)) if name else ""

    def pem(self, key: str) -> Pem:
        try:
            data = base64.b64decode("".join(self.get(f"{key}-data").split()), validate=True)
        except (binascii.Error, ValueError):
            raise self.fault(f"{key}-data", "is not base64") from None
        return Pem(data=data) if data else Pem(self.path(key))


def load_kubeconfig(path: str) -> Kubeconfig:
    """Blocks. Raises ConfigError. The files that it names are not read yet."""
    root = _Section(path, "", read_document(path))
    if root.get("kind", default="Config") != "Config":
        raise root.fault("kind", kinds.unexpected("Config", root.content["kind"]))
    if not (current := root.get("current-context")):
        raise root.fault("current-context", "is not set")
    context = root.named("context", current)
    cluster = root.named("cluster", context.get("cluster"))
    user = root.named("user", context.get("user")) if context.get("user") else root.part("user")
    for key in _UNSUPPORTED:
        if user.content.get(key):
            raise user.fault(key, "is not supported; use a client certificate, a token or an exec plugin")
    config = Kubeconfig(
        path,
        _url(cluster, "server", ("https", "http")),
        cluster.pem("certificate-authority"),
        cluster.get("insecure-skip-tls-verify", kinds.BOOL, False),
        cluster.get("tls-server-name"),
        _url(cluster, "proxy-url", ("http", "https")) if cluster.get("proxy-url") else "",
        user.pem("client-certificate"),
        user.pem("client-key"),
        user.get("token").strip(),
        user.path("tokenFile"),
        _plugin(user.part("exec"), cluster) if user.content.get("exec") else None,
    )
    if bool(config.certificate) != bool(config.key):
        raise user.fault("client-certificate", "goes together with client-key")
    if config.insecure and config.authority:
        raise cluster.fault("insecure-skip-tls-verify", "cannot be set beside a certificate authority")
    return config


def _url(cluster: _Section, key: str, schemes: tuple[str, ...]) -> str:
    text: str = cluster.get(key).strip()
    url = text if "://" in text else f"{schemes[0]}://{text}"
    try:
        parts = urlsplit(url)
        if parts.scheme not in schemes or not parts.hostname or parts.port == 0:
            raise ValueError
    except ValueError:
        raise cluster.fault(key, f'"{text.rpartition("@")[2]}" is not an {" or ".join(schemes)} URL') from None
    return url


def _plugin(plugin: _Section, cluster: _Section) -> ExecPlugin:
    if (version := plugin.get("apiVersion")) not in _EXEC_VERSIONS:
        raise plugin.fault("apiVersion", kinds.unexpected(" or ".join(_EXEC_VERSIONS), version))
    if not (command := plugin.get("command")):
        raise plugin.fault("command", "is not set")
    if plugin.get("interactiveMode") == "Always":
        raise plugin.fault("interactiveMode", "cannot be Always, as there is no terminal")
    about = None
    if plugin.get("provideClusterInfo", kinds.BOOL, False):
        told = ("server", "tls-server-name", "insecure-skip-tls-verify", "proxy-url")
        about = {key: cluster.content[key] for key in told if cluster.content.get(key)}
        for extension in cluster.items("extensions"):
            if extension.get("name") == "client.authentication.k8s.io/exec":
                about["config"] = extension.content.get("extension")
    return ExecPlugin(
        version,
        plugin.path("command") if "/" in command else command,
        plugin.get("args", kinds.LIST, ()),
        {variable.get("name"): variable.get("value") for variable in plugin.items("env")},
        about,
        plugin.get("installHint"),
    )
