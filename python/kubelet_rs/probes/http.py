"""HTTP/1.1 requests as bytes and replies from bytes, with no I/O."""

import re
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import quote, urljoin, urlsplit

from kubelet_rs import _native
from kubelet_rs._native import ReplyError
from kubelet_rs.model.api import KUBERNETES_VERSION, Container, Json

_RELEASE = KUBERNETES_VERSION.removeprefix("v").rpartition(".")[0]
_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
_URL_PUNCTUATION = "/?%!$&'()*+,;=:@[]~"


class Reply(NamedTuple):
    status: int
    location: str
    """Where a redirect leads."""
    body: bytes


def parse_reply(data: bytes, ended: bool) -> Reply | None:
    """The reply in all bytes received so far, or None if more must come. `ended`: the peer has closed."""
    parts = _native.parse_reply(data, ended)
    return Reply(*parts) if parts else None


def user_agent(name: str) -> str:
    return f"{name}/{_RELEASE}"


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def resolve_port(port: int | str, container: Container) -> int:
    """A port's number, from its number or its name in the container. Raises ValueError."""
    if isinstance(port, str):
        named = [entry["containerPort"] for entry in container.get("ports", ()) if entry.get("name") == port]
        if not named and not port.isdecimal():
            raise ValueError(f'the container has no port named "{port}"')
        port = int(named[0] if named else port)
    if not 0 < port < 65536:
        raise ValueError(f"invalid port number: {port}")
    return port


class Request(NamedTuple):
    """A GET."""

    scheme: str
    host: str
    port: int
    target: str
    headers: Sequence[tuple[str, str]]

    @classmethod
    def of(cls, action: Json, container: Container, ip: str, agent: str) -> "Request":
        """What an HTTPGetAction asks for. Raises ValueError."""
        headers = [(entry["name"], entry.get("value", "")) for entry in action.get("httpHeaders", ())]
        for name, value in headers:
            if not _NAME.fullmatch(name) or _CONTROL.search(value):
                raise ValueError(f"invalid header field {name!r}")
        given = {name.lower() for name, _ in headers}
        defaults = {"User-Agent": user_agent(agent), "Accept": "*/*", "Connection": "close"}
        headers += [(name, value) for name, value in defaults.items() if name.lower() not in given]
        # An empty value is the way to leave out a default.
        headers = [(n, v) for n, v in headers if v or n.lower() not in ("user-agent", "accept", "host")]
        host, path = action.get("host") or ip, action.get("path", "").partition("#")[0]
        if not host or _CONTROL.search(host):
            raise ValueError(f"invalid host {host!r}" if host else "the pod has no IP address")
        target = path if path.startswith("/") else f"/{path}"
        return cls(action.get("scheme", "HTTP").lower(), host, resolve_port(action["port"], container), target, headers)

    @property
    def url(self) -> str:
        return f"{self.scheme}://{join_address(self.host, self.port)}{self.target}"

    def without(self, header: str) -> "Request":
        return self._replace(headers=[entry for entry in self.headers if entry[0].lower() != header])

    def encode(self) -> bytes:
        host = next((v for name, v in self.headers if name.lower() == "host"), join_address(self.host, self.port))
        lines = "".join(f"{name}: {value}\r\n" for name, value in self.without("host").headers)
        return f"GET {quote(self.target, _URL_PUNCTUATION)} HTTP/1.1\r\nHost: {host}\r\n{lines}\r\n".encode()

    def follow(self, location: str) -> "Request | None":
        """The request that a redirect asks for; None if it leads to another host."""
        try:
            url = urlsplit(urljoin(self.url, location))
            port = url.port or (443 if url.scheme == "https" else 80)
        except ValueError:
            raise ReplyError(f"failed to parse Location header {location[:200]!r}") from None
        if url.hostname != self.host.lower():
            return None
        if url.scheme not in ("http", "https"):
            raise ReplyError(f'unsupported protocol scheme "{url.scheme}"')
        headers = self.without("host").headers if urlsplit(location).scheme else self.headers
        return Request(url.scheme, self.host, port, (url.path or "/") + (url.query and f"?{url.query}"), headers)
