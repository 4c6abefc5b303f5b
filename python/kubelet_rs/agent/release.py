"""Settles which Kubernetes release the agent stands in for.

The agent must start while the API server is down, and then takes the remembered release. It reports nothing about the
Node until the cluster has confirmed that one. If the cluster has another, the agent starts again.
"""

import asyncio
import contextlib

from kubelet_rs.apiserver.client import ApiClient, ApiError
from kubelet_rs.apiserver.paths import ApiPath
from kubelet_rs.apiserver.version import server_release
from kubelet_rs.config.errors import ConfigError
from kubelet_rs.config.remembered_release import remember_release
from kubelet_rs.config.settings import Config
from kubelet_rs.config.validate import check_settled_gates
from kubelet_rs.generated.core import Node
from kubelet_rs.model.release import Release, parse_release
from kubelet_rs.support.backoff import Backoff
from kubelet_rs.support.logging import get_logger
from kubelet_rs.support.threads import in_thread

log = get_logger(__name__)

_START_TIMEOUT = 2.0


class ReleaseChanged(Exception):
    """The agent has to start again, as the release that it has just remembered."""


async def node_release(client: ApiClient, name: str) -> Release | None:
    """None if there is no Node, or none that a kubelet has reported on."""
    try:
        node = await client.get(ApiPath(Node, name), urgent=True)
        return parse_release(node.get("status", {}).get("nodeInfo", {}).get("kubeletVersion", ""))
    except ApiError as error:
        if error.status != 404:  # a refusal says nothing about the Node
            raise
    except ValueError:
        pass
    return None


async def _cluster_release(config: Config, client: ApiClient) -> Release:
    """Raises ApiError, or ConfigError for a release that the API server is too old for."""
    if not config.kubernetes_release:
        found = await node_release(client, config.node_name) or await server_release(client) or config.release
        return found.or_nearest_known()
    if (server := await server_release(client)) and server.minor < config.release.minor:
        cause = f"{config.release.name} is newer than the API server's {server.name}; upgrade the control plane first"
        raise ConfigError(f"--kubernetes-release: {cause}")
    return config.release


class ReleaseChoice:
    def __init__(self, config: Config, client: ApiClient | None) -> None:
        self._config, self._client = config, client
        self.confirmed = asyncio.Event()

    async def at_start(self) -> Config:
        """The settings under the cluster's release if that can be had at once, and else as they are."""
        if client := self._client:
            with contextlib.suppress(ApiError, TimeoutError):
                async with asyncio.timeout(_START_TIMEOUT):
                    self._config = self._config.for_release(await _cluster_release(self._config, client))
                check_settled_gates(self._config)
                await self._remember(self._config.release)
                self.confirmed.set()
        return self._config

    async def confirm(self) -> None:
        """Raises ReleaseChanged or ConfigError."""
        backoff, complaint = Backoff(0.1, 2), None
        while (client := self._client) and not self.confirmed.is_set():
            try:
                release = await _cluster_release(self._config, client)
            except ApiError as error:
                if error.status != complaint:
                    log.warning("Cannot read the Node's Kubernetes release; it is not updated until then", err=error)
                complaint = error.status
                await backoff.sleep()
                continue
            if await self._remember(release) and release != self._config.release:
                raise ReleaseChanged(release.version)
            self.confirmed.set()

    async def _remember(self, release: Release) -> bool:
        try:
            await in_thread(remember_release, self._config.paths, release)
        except OSError as error:
            log.error("Cannot remember the Kubernetes release", path=self._config.paths.release, err=error)
            return False
        return True
