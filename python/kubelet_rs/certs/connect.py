"""From the kubeconfig flags to a working client: bootstrap, rotation, and certificates that others replace on disk.

`connect` only reads files, so static pods can start while the API server is down. All waiting is in `run`.
"""

import asyncio
import base64
import dataclasses
import os
import time

import yaml

from kubelet_rs.apiserver.client import ApiClient
from kubelet_rs.certs.identity import Identity
from kubelet_rs.certs.pem import first_expiry
from kubelet_rs.certs.rotation import Rotation, is_current
from kubelet_rs.certs.store import Store, follow, read_pair
from kubelet_rs.config.errors import ConfigError
from kubelet_rs.config.kubeconfig import Kubeconfig, Pem, load_kubeconfig
from kubelet_rs.config.settings import Config
from kubelet_rs.support.files import write_atomically
from kubelet_rs.support.logging import get_logger
from kubelet_rs.support.threads import in_thread

log = get_logger(__name__)


def _own_pair(kubeconfig: Kubeconfig) -> bytes:
    return read_pair(kubeconfig.certificate, kubeconfig.key) if kubeconfig.certificate else b""


def _write_kubeconfig(kubeconfig: Kubeconfig) -> None:
    cluster = {
        "server": kubeconfig.server,
        "certificate-authority": kubeconfig.authority.file,
        "certificate-authority-data": base64.b64encode(kubeconfig.authority.data).decode(),
        "insecure-skip-tls-verify": kubeconfig.insecure,
        "tls-server-name": kubeconfig.server_name,
        "proxy-url": kubeconfig.proxy_url,
    }
    user = {"client-certificate": kubeconfig.certificate.file, "client-key": kubeconfig.key.file}
    context = {"cluster": "default-cluster", "namespace": "default", "user": "default-auth"}
    document = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "default-cluster", "cluster": {key: value for key, value in cluster.items() if value}}],
        "users": [{"name": "default-auth", "user": user}],
        "contexts": [{"name": "default-context", "context": context}],
        "current-context": "default-context",
    }
    os.makedirs(os.path.dirname(os.path.abspath(kubeconfig.path)), 0o755, exist_ok=True)
    write_atomically(os.path.realpath(kubeconfig.path), yaml.safe_dump(document).encode())


class Connection:
    """Making one blocks, and raises ConfigError."""

    def __init__(self, config: Config) -> None:
        self._config, self._store = config, Store(config.cert_dir, "client")
        self._bootstrap: Identity | None = None
        self._unwritten = self._handed_over = False
        # Without rotation the store counts only through the kubeconfig, so deleting that makes the node join anew.
        stored = self._store.load() if config.rotate_certificates else b""
        stored = stored if is_current(stored) else b""
        try:
            kubeconfig = load_kubeconfig(config.kubeconfig)
            pair = stored or _own_pair(kubeconfig)
            self._identity = Identity(config, kubeconfig, pair)
            is_valid = pair and time.time() < first_expiry(pair)
            fault = "" if is_valid else f"{config.kubeconfig} has no client certificate that is still valid"
        except ConfigError as error:
            if not config.bootstrap_kubeconfig:
                raise
            fault = str(error)
        if fault and config.bootstrap_kubeconfig:
            log.info("Using the bootstrap credentials", reason=fault)
            self._identity = self._begin_bootstrap(fault, stored)
        elif fault and pair:
            log.error("The client certificate has expired", kubeconfig=config.kubeconfig)
        elif config.rotate_certificates and not stored and kubeconfig.certificate.data:
            self._take_over(pair)
        self.client: ApiClient = self._identity.client

    def _take_over(self, pair: bytes) -> None:
        """For a certificate that is embedded in the kubeconfig. `kubeadm init` expects it in the store at once, and
        only then points the kubeconfig there; otherwise that file would expire for everything else that reads it."""
        self._handed_over = True
        try:
            self._store.save(pair)
        except OSError as error:
            log.error("Cannot store the client certificate", file=self._store.current, err=error)

    def _load_bootstrap(self) -> Identity:
        kubeconfig = load_kubeconfig(self._config.bootstrap_kubeconfig)
        return Identity(self._config, kubeconfig, _own_pair(kubeconfig))

    def _begin_bootstrap(self, fault: str, stored: bytes) -> Identity:
        try:
            self._bootstrap = self._load_bootstrap()
        except ConfigError as error:
            raise ConfigError(f"{error} (needed because {fault})") from None
        current = Pem(self._store.current)
        own = dataclasses.replace(
            self._bootstrap.kubeconfig,
            path=self._config.kubeconfig,
            certificate=current,
            key=current,
            token="",
            token_file="",
            plugin=None,
            headers=(),
        )
        identity = Identity(self._config, own, stored)
        if identity.pair:
            try:
                _write_kubeconfig(own)
            except OSError as error:
                raise ConfigError(f"{own.path}: {error.strerror}") from None
        else:
            identity.missing, self._unwritten = "the node is waiting for its client certificate", True
        return identity

    async def run(self) -> None:
        identity = self._identity
        rotation = Rotation(self._config.node_name, self._store, identity.pair, self._requester, self._install)
        try:
            if self._config.rotate_certificates:
                await rotation.run(at_once=self._handed_over)
            if identity.missing:
                await rotation.renew()
            await follow((identity.kubeconfig.certificate.file, identity.kubeconfig.key.file), self._reload)
            await asyncio.Future()
        finally:
            self._drop_bootstrap()

    async def _requester(self) -> ApiClient:
        """An expired certificate cannot ask for its successor. The bootstrap file is read anew: tokens expire too."""
        if is_current(self._identity.pair) or not self._config.bootstrap_kubeconfig:
            return self.client
        self._drop_bootstrap()
        self._bootstrap = await in_thread(self._load_bootstrap)
        return self._bootstrap.client

    def _drop_bootstrap(self) -> None:
        if self._bootstrap:
            self._bootstrap.pool.close()
            self._bootstrap = None

    async def _install(self, pair: bytes) -> None:
        self._identity.use(pair)
        self._drop_bootstrap()
        if self._unwritten:
            await in_thread(_write_kubeconfig, self._identity.kubeconfig)
            self._unwritten = False

    async def _reload(self) -> None:
        if (pair := await in_thread(_own_pair, self._identity.kubeconfig)) != self._identity.pair:
            log.info("The client certificate has changed on disk")
            self._identity.use(pair)


async def connect(config: Config) -> Connection | None:
    """None for a standalone node. Raises ConfigError."""
    return await in_thread(Connection, config) if config.kubeconfig else None
