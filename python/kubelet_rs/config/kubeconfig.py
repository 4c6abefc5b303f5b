"""A kubeconfig file, reduced to the cluster and the user of its current context."""

import base64
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from urllib.parse import quote, urlsplit

from kubelet_rs.config.decoding import DecodeError, decode
from kubelet_rs.config.documents import read_document
from kubelet_rs.config.errors import ConfigError
from kubelet_rs.generated import client_authentication, kubeconfig
from kubelet_rs.support.urls import public_url

_EXEC_VERSIONS = ("client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1")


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
    cluster: client_authentication.Cluster | None = None
    """What the plugin is told about the cluster, if it asks."""
    install_hint: str = ""


@dataclass(frozen=True, slots=True)
class Kubeconfig:
    path: str
    server: str
    authority: Pem = field(default_factory=Pem)
    insecure: bool = False
    compression: bool = True
    server_name: str = ""
    proxy_url: str = field(default="", repr=False)
    certificate: Pem = field(default_factory=Pem)
    key: Pem = field(default_factory=Pem)
    token: str = field(default="", repr=False)
    token_file: str = ""
    plugin: ExecPlugin | None = None
    headers: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    """For every request: basic authentication, and whom to impersonate."""


def load_kubeconfig(path: str) -> Kubeconfig:
    """Blocks. Raises ConfigError. The files that it names are not read yet."""
    if (document := read_document(path)) is None:
        raise ConfigError(f"{path}: the file is empty")
    try:
        return _current(path, decode(document, kubeconfig.Config))
    except DecodeError as error:
        raise ConfigError(f"{path}: {error}") from None


def _current(path: str, root: kubeconfig.Config) -> Kubeconfig:
    """A name that is left out is the empty one, which an entry may have."""
    if root.get("kind", "Config") != "Config":
        raise DecodeError("kind: expected Config")
    contexts = {each["name"]: each["context"] for each in root.get("contexts") or ()}
    clusters = {each["name"]: (at, each["cluster"]) for at, each in enumerate(root.get("clusters") or ())}
    users = {each["name"]: (at, each["user"]) for at, each in enumerate(root.get("users") or ())}
    if (current := root["current-context"]) and current not in contexts:
        raise DecodeError(f'contexts: there is no context named "{current}"')
    context = contexts.get(current, {"cluster": "", "user": ""})
    if context["cluster"] not in clusters:
        missing = f'clusters: there is no cluster named "{context["cluster"]}"'
        raise DecodeError(missing if current in contexts else "current-context: is not set")
    cluster_at, cluster = clusters[context["cluster"]]
    user_at, user = users.get(context["user"], (0, {}))
    return _combine(path, cluster, f"clusters[{cluster_at}].cluster", user, f"users[{user_at}].user")


def _combine(
    path: str, cluster: kubeconfig.Cluster, in_cluster: str, user: kubeconfig.AuthInfo, in_user: str
) -> Kubeconfig:
    """`in_cluster` and `in_user` say where in the file the two are."""

    def pem(place: str, file: str, packed: str) -> Pem:
        try:
            data = base64.b64decode("".join(packed.split()), validate=True)
        except ValueError:
            raise DecodeError(f"{place}-data: is not base64") from None
        return Pem(data=data) if data else Pem(_beside(path, file))

    authority = pem(
        f"{in_cluster}.certificate-authority",
        cluster.get("certificate-authority", ""),
        cluster.get("certificate-authority-data", ""),
    )
    certificate = pem(
        f"{in_user}.client-certificate", user.get("client-certificate", ""), user.get("client-certificate-data", "")
    )
    key = pem(f"{in_user}.client-key", user.get("client-key", ""), user.get("client-key-data", ""))
    insecure, proxy = cluster.get("insecure-skip-tls-verify", False), cluster.get("proxy-url")
    if certificate and not key:
        raise DecodeError(f"{in_user}.client-certificate: goes together with client-key")
    if insecure and authority:
        raise DecodeError(f"{in_cluster}.insecure-skip-tls-verify: cannot be set beside a certificate authority")
    if "auth-provider" in user:
        cause = "is not supported; use a client certificate, a token or an exec plugin"
        raise DecodeError(f"{in_user}.auth-provider: {cause}")
    return Kubeconfig(
        path=path,
        server=_url(cluster["server"], f"{in_cluster}.server", ("https", "http")),
        authority=authority,
        insecure=insecure,
        compression=not cluster.get("disable-compression"),
        server_name=cluster.get("tls-server-name", ""),
        proxy_url=_url(proxy, f"{in_cluster}.proxy-url", ("http", "https", "socks5", "socks5h")) if proxy else "",
        certificate=certificate,
        key=key if certificate else Pem(),
        token=user.get("token", "").strip(),
        token_file=_beside(path, user.get("tokenFile", "")),
        plugin=_plugin(path, user["exec"], f"{in_user}.exec", cluster) if "exec" in user else None,
        headers=tuple(_headers(user, in_user)),
    )


def _beside(path: str, name: str) -> str:
    return os.path.abspath(os.path.join(os.path.dirname(path), name)) if name else ""


def _url(text: str, place: str, schemes: tuple[str, ...]) -> str:
    url = text.strip() if "://" in text else f"{schemes[0]}://{text.strip()}"
    try:
        parts = urlsplit(url)
        if parts.scheme not in schemes or not parts.hostname or parts.port == 0:
            raise ValueError
    except ValueError:
        raise DecodeError(f'{place}: "{public_url(text)}" is not a URL with one of {", ".join(schemes)}') from None
    return url


def _headers(user: kubeconfig.AuthInfo, place: str) -> Iterator[tuple[str, str]]:
    if user.get("username") or user.get("password"):
        if user.get("token") or user.get("tokenFile"):
            raise DecodeError(f"{place}.username: cannot be set beside a token")
        login = f"{user.get('username', '')}:{user.get('password', '')}"
        yield "authorization", f"Basic {base64.b64encode(login.encode()).decode()}"
    impersonation = {
        "impersonate-user": [user.get("as", "")],
        "impersonate-uid": [user.get("as-uid", "")],
        "impersonate-group": user.get("as-groups", []),
        **{f"impersonate-extra-{quote(key, '')}".lower(): each for key, each in user.get("as-user-extra", {}).items()},
    }
    for name, values in impersonation.items():
        for value in filter(None, values):
            if not value.isprintable():
                raise DecodeError(f"{place}: whom to impersonate cannot have control characters")
            yield name, value


def _plugin(path: str, plugin: kubeconfig.ExecConfig, place: str, cluster: kubeconfig.Cluster) -> ExecPlugin:
    if (version := plugin.get("apiVersion", "")) not in _EXEC_VERSIONS:
        raise DecodeError(f"{place}.apiVersion: expected {' or '.join(_EXEC_VERSIONS)}")
    if not (command := plugin["command"]):
        raise DecodeError(f"{place}.command: is not set")
    if plugin.get("interactiveMode") == "Always":
        raise DecodeError(f"{place}.interactiveMode: cannot be Always, as there is no terminal")
    about = None
    if plugin["provideClusterInfo"]:
        about = decode({key: value for key, value in cluster.items() if value}, client_authentication.Cluster)
        for extension in cluster.get("extensions", ()):
            if extension["name"] == "client.authentication.k8s.io/exec":
                about["config"] = extension.get("extension")
    return ExecPlugin(
        version,
        _beside(path, command) if "/" in command else command,
        tuple(plugin.get("args") or ()),
        {variable["name"]: variable["value"] for variable in plugin.get("env") or () if variable["name"]},
        about,
        plugin.get("installHint", ""),
    )
