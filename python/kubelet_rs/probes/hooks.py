"""postStart and preStop handlers."""

import asyncio

from kubelet_rs._native import ReplyError
from kubelet_rs.generated.core import Container, HTTPGetAction, LifecycleHandler
from kubelet_rs.probes.checks import describe_failure
from kubelet_rs.probes.client import Fetch
from kubelet_rs.probes.http import Redirects, Request, user_agent
from kubelet_rs.runtime.cri import Cri
from kubelet_rs.support import metrics
from kubelet_rs.transport.rpc import RpcError
from kubelet_rs.transport.tls import TlsError

_UNLIMITED = 365 * 86400.0
_NOT_TLS = ("wrong version number", "record layer failure")

_fallbacks = metrics.counter("kubelet_lifecycle_handler_http_fallbacks_total", "HTTPS hooks that plain HTTP served.")


class HookError(Exception):
    """Its text goes into an event, so it never holds what the hook printed: that may be a secret."""


class HookNotDelivered(HookError):
    """The runtime is down, which says nothing about the hook."""


async def run_hook(
    cri: Cri, handler: LifecycleHandler, container: Container, container_id: str, ip: str, version: str
) -> str:
    """It has no time limit of its own, and can be cancelled. `version` is Kubernetes', for the User-Agent.

    Returns a warning if an HTTPS hook was served by plain HTTP.
    """
    if "exec" in handler:
        await _execute(cri, handler["exec"].get("command", []), container_id)
    elif action := handler.get("httpGet"):
        return await _get(action, container, ip, version)
    elif "sleep" in handler:
        await asyncio.sleep(handler["sleep"].get("seconds", 0))
    else:
        raise HookError("a hook must have an exec, httpGet or sleep handler")
    return ""


async def _execute(cri: Cri, command: list[str], container_id: str) -> None:
    try:
        reply = await cri.call("ExecSync", {"container_id": container_id, "cmd": command}, timeout=_UNLIMITED)
    except RpcError as error:
        kind = HookNotDelivered if error.is_outage else HookError
        raise kind(f"command '{' '.join(command)}' could not be run: {error}") from None
    if reply["exit_code"]:
        raise HookError(f"command '{' '.join(command)}' exited with {reply['exit_code']}")


async def _get(action: HTTPGetAction, container: Container, ip: str, version: str) -> str:
    """Any reply will do, whatever its status and its body."""
    try:
        request = Request.of(action, container, ip, user_agent("kube-lifecycle", version))
    except ValueError as error:
        raise HookError(str(error)) from None
    try:
        try:
            await Fetch(Redirects(request), http2=False).run()
            return ""
        except TlsError as error:
            # Kubelets long ignored a hook's scheme, so there are pods that say HTTPS and serve plain HTTP.
            if not any(reason in str(error) for reason in _NOT_TLS):
                raise
            plain = request.without("Authorization")._replace(scheme="http")
            await Fetch(Redirects(plain), http2=False).run()
            _fallbacks.inc()
            return f"request to HTTPS lifecycle hook {request.authority} got HTTP response, retry with HTTP succeeded"
    except (OSError, ReplyError) as error:
        raise HookError(f'Get "{request.url}": {describe_failure(error, request.host, request.port)}') from None
