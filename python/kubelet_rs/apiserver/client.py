"""Requests to the API server, in JSON. Any number of tasks may share one client; a reply wakes only its own caller."""

import asyncio
import dataclasses
import functools
import math
import re
import time
import zlib
from collections.abc import Awaitable, Callable, Sequence
from typing import Literal, Protocol, TypeVar, cast
from urllib.parse import urlsplit

from kubelet_rs.apiserver.decoding import decode
from kubelet_rs.apiserver.paths import ApiPath
from kubelet_rs.generated.meta import DeleteOptions, Status
from kubelet_rs.model.api import Json
from kubelet_rs.support import json, metrics
from kubelet_rs.support.backoff import Backoff, TokenBucket, jitter
from kubelet_rs.support.threads import in_thread
from kubelet_rs.support.yielding import paced_reply
from kubelet_rs.transport.exchange import Headers, Reply, Request, TransportError
from kubelet_rs.transport.pool import Pool

T = TypeVar("T")

TIMEOUT = 30.0
_ATTEMPTS = 10
_MAX_BODY = 1 << 30
_JSON = "application/json"
_WHOLE = ("accept", _JSON)
_ONLY_METADATA = ("accept", f"{_JSON};as=PartialObjectMetadata;g=meta.k8s.io;v=v1,{_JSON}")
_PATCH_TYPES = {
    "strategic": "application/strategic-merge-patch+json",
    "merge": "application/merge-patch+json",
    "json": "application/json-patch+json",
}
_ROUTINE_REFUSALS = {"GET": (403, 404), "POST": (403, 404), "PATCH": (404,), "DELETE": (404,)}
"""A pod that is very new or just gone brings these by chance. Their series start at 0, so that the first shows."""
_BUCKETS = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2, 4, 8, 15, 30, 60)

_requests = metrics.counter("rest_client_requests_total", "Requests to the API server.", "code", "host", "method")
_seconds = metrics.histogram(
    "rest_client_request_duration_seconds", "Length of requests to the API server.", "host", "verb", buckets=_BUCKETS
)
_held = metrics.histogram(
    "rest_client_rate_limiter_duration_seconds", "Waits for the rate limit.", "host", "verb", buckets=_BUCKETS
)
_requests_of, _seconds_of = functools.cache(_requests.labels), functools.cache(_seconds.labels)


Sink = Callable[[bytes], Awaitable[None]]


class ApiError(Exception):
    """A request failed. `status` is only ever the API server's own word.

    It is 0 if no reply came, or only that of a gateway on the way. The server may then still have acted.
    """

    def __init__(self, status: int, reason: str, message: str, causes: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.status, self.reason, self.message = status, reason, message
        self.causes = causes
        """The fields that the server found invalid, such as `metadata.uid`."""


class Credentials(Protocol):
    async def token(self) -> str:
        """The bearer token, if any. Raises TransportError if no request can be made now."""

    def rejected(self, token: str) -> None:
        """The server answered 401 to a request with this token."""


async def parse_object(data: bytes) -> Json:
    """The error does not quote the reply, which may be a Secret or a token that was cut short."""
    try:
        parsed = await decode(data)
    except ValueError:
        parsed = None
    if not isinstance(parsed, dict):
        raise ApiError(0, "BadReply", "the reply is not a JSON object")
    return parsed


def api_object(item: object) -> Json:
    """Checked to be one, and without its managed fields."""
    if not isinstance(item, dict) or not isinstance(item.get("metadata"), dict):
        raise ApiError(0, "BadReply", "the reply is not an object of the Kubernetes API")
    item["metadata"].pop("managedFields", None)
    return item


_LAG = re.compile(r'no relationship found|scheduled on a different node|^pod "[^"]*" not found')


def status_error(code: int, status: Status) -> ApiError:
    causes = [cause.get("field", "") for cause in status.get("details", {}).get("causes", ())]
    message = status.get("message") or f"the API server answered {code}"
    if code == 404 and _LAG.search(message):  # admission's cache lacks the pod, as after a restart; it may well exist
        return ApiError(403, "Forbidden", message, causes)
    return ApiError(code, status.get("reason", ""), message, causes)


async def _failure(code: int, data: bytes) -> ApiError:
    try:
        body = await parse_object(data)
    except ApiError:
        body = {}
    if body.get("kind") == "Status":
        return status_error(code, cast(Status, body))
    text = data[:200].decode(errors="replace").strip()
    return ApiError(0, "NoStatus", f"the API server, or something on the way to it, answered {code}: {text}")


async def despite_authorizer_lag(request: Callable[[], Awaitable[T]]) -> T:
    """A node can hear of its new pod before authorizer and admission do, so their first refusals are not believed."""
    backoff = Backoff(0.01, 0.2)
    for _ in range(6):
        try:
            return await request()
        except ApiError as error:
            if error.status != 403 or not _LAG.search(error.message):
                raise
        await backoff.sleep()
    return await request()


def _unpacked(data: bytes) -> bytes:
    unpacker = zlib.decompressobj(16 + zlib.MAX_WBITS)
    try:
        body = unpacker.decompress(data, _MAX_BODY)
    except zlib.error as error:
        raise TransportError(f"the reply cannot be unpacked: {error}") from None
    if not unpacker.eof:
        raise TransportError("the reply cannot be unpacked: it is cut short, or too large")
    return body


async def _read_body(reply: Reply, sink: Sink | None) -> bytes:
    parts, size = [], 0
    while data := await reply.read():
        if sink and reply.status == 200:
            await sink(data)
            continue
        parts.append(data)
        size += len(data)
        if size > _MAX_BODY:
            raise TransportError("the reply is too large")
    body = b"".join(parts)
    return await in_thread(_unpacked, body) if reply.headers.get(b"content-encoding") == b"gzip" else body


class ApiClient:
    """Every call raises ApiError. `timeout` starts after the wait for the rate limit.

    An `urgent` request skips that limit, and is first in line for a connection.
    Without `whole`, the server is asked to send only the object's metadata.
    """

    def __init__(
        self, url: str, pool: Pool, credentials: Credentials, limit: TokenBucket, headers: Headers, *, gzip: bool
    ) -> None:
        parts = urlsplit(url)
        self._host, self._prefix = parts.netloc.rpartition("@")[2], parts.path.rstrip("/")
        self._pool, self._credentials, self._limit = pool, credentials, limit
        self._headers, self._encoding = headers, ("accept-encoding", "gzip" if gzip else "identity")
        for method, statuses in _ROUTINE_REFUSALS.items():
            for status in statuses:
                _requests_of(status, self._host, method)

    async def get(self, path: ApiPath[T], *, timeout: float = TIMEOUT, urgent: bool = False, whole: bool = True) -> T:
        """One object. For a collection there is `watch.list_all`."""
        return cast(T, await self._call(self._request("GET", path, urgent=urgent), timeout, whole))

    async def version(self) -> Json:
        """The API server's `major`, `minor` and so on."""
        return await parse_object(
            await self._fetch(Request("GET", f"{self._prefix}/version", (*self._headers, _WHOLE), urgent=True), TIMEOUT)
        )

    async def list_page(self, path: ApiPath[T], *, timeout: float, rate_limited: bool) -> Json:
        """Lists come by the hundred after an outage, so even one that skips the rate limit is not urgent."""
        request = self._request("GET", path).with_headers(_WHOLE, self._encoding)
        return api_object(await parse_object(await self._fetch(request, timeout, rate_limited=rate_limited)))

    async def post(
        self, path: ApiPath[T], body: T, *, timeout: float = TIMEOUT, urgent: bool = False, whole: bool = True
    ) -> T:
        return cast(T, await self._call(self._request("POST", path, body, urgent=urgent), timeout, whole))

    async def post_ahead(self, path: ApiPath[T], body: T) -> T:
        """Within the rate limit, but before the other requests that wait for it."""
        return cast(T, await self._call(self._request("POST", path, body), TIMEOUT, whole=True, ahead=True))

    async def put(
        self, path: ApiPath[T], body: T, *, timeout: float = TIMEOUT, urgent: bool = False, whole: bool = True
    ) -> T:
        return cast(T, await self._call(self._request("PUT", path, body, urgent=urgent), timeout, whole))

    async def patch(
        self,
        path: ApiPath[T],
        body: object,
        *,
        kind: Literal["strategic", "merge", "json"] = "strategic",
        timeout: float = TIMEOUT,
        urgent: bool = False,
        whole: bool = True,
    ) -> T:
        request = self._request("PATCH", path, body, _PATCH_TYPES[kind], urgent=urgent)
        return cast(T, await self._call(request, timeout, whole))

    async def delete(
        self,
        path: ApiPath[T],
        body: DeleteOptions | None = None,
        *,
        timeout: float = TIMEOUT,
        urgent: bool = False,
        whole: bool = True,
    ) -> T:
        return cast(T, await self._call(self._request("DELETE", path, body, urgent=urgent), timeout, whole))

    async def stream(self, path: ApiPath[T], sink: Sink, *, timeout: float) -> None:
        """GET, handing the body to `sink` as it comes. An exception from `sink` ends the request and is raised here."""
        request = dataclasses.replace(self._request("GET", path).with_headers(_WHOLE), endless=True)
        await paced_reply(self._send(request, timeout, sink))

    def heartbeat_timed_out(self) -> None:
        """The other connections may hang too."""
        self._pool.retire_unmonitored()

    def _request(
        self, method: str, path: ApiPath[T], body: object = None, content_type: str = _JSON, *, urgent: bool = False
    ) -> Request:
        try:
            target, data = self._prefix + path.url(), b"" if body is None else json.dumps(body)
        except (TypeError, ValueError) as error:
            raise ApiError(400, "BadRequest", str(error)) from None
        headers = (*self._headers, ("content-type", content_type)) if data else self._headers
        return Request(method, target, headers, data, urgent)

    async def _call(self, request: Request, timeout: float, whole: bool, *, ahead: bool = False) -> Json:
        request = request.with_headers(_WHOLE if whole else _ONLY_METADATA)
        return api_object(await parse_object(await self._fetch(request, timeout, ahead=ahead)))

    async def _fetch(
        self, request: Request, timeout: float, *, rate_limited: bool = True, ahead: bool = False
    ) -> bytes:
        began = time.monotonic()
        if rate_limited and not request.urgent and not self._limit.try_take():
            await self._limit.take(ahead=ahead)
            _held.labels(self._host, request.method).observe(time.monotonic() - began)
        try:
            return await paced_reply(self._send(request, timeout))
        finally:
            _seconds_of(self._host, request.method).observe(time.monotonic() - began)

    async def _send(self, request: Request, timeout: float, sink: Sink | None = None) -> bytes:
        deadline, about = time.monotonic() + timeout, f"{request.method} {request.target}"
        attempts = 0
        while True:
            attempts += 1
            try:
                async with asyncio.timeout(deadline - time.monotonic()):
                    token = await self._credentials.token()
                    signed = request.with_headers(("authorization", f"Bearer {token}")) if token else request
                    async with self._pool.send(signed) as reply:
                        body = await _read_body(reply, sink)
            except (TransportError, TimeoutError) as error:
                _requests_of("<error>", self._host, request.method).inc()
                if isinstance(error, TimeoutError):
                    raise ApiError(0, "Timeout", f"{about}: no reply in {timeout:g} s") from None
                if error.unsent and attempts < _ATTEMPTS:
                    continue
                raise ApiError(0, "Unreachable", f"{about}: {error}") from None
            _requests_of(reply.status, self._host, request.method).inc()
            if 200 <= reply.status < 300:
                return body
            if reply.status == 401:
                self._credentials.rejected(token)
            retry_after = reply.headers.get(b"retry-after", b"")
            busy = (reply.status == 429 or reply.status >= 500) and retry_after.isdigit()
            wait = jitter(float(retry_after)) if busy and attempts < _ATTEMPTS else math.inf
            if time.monotonic() + wait >= deadline:
                # A gateway's page about a bad request may quote its headers.
                raise await _failure(reply.status, body.replace(token.encode(), b"[token]") if token else body)
            await asyncio.sleep(wait)
