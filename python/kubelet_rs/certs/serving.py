"""The HTTPS port's certificate and the authorities of its clients, kept up with their files."""

import asyncio
import ipaddress
import os
from collections.abc import Callable

from OpenSSL import SSL

from kubelet_rs.apiserver.client import ApiClient
from kubelet_rs.certs import keygen, pem, store
from kubelet_rs.certs.authorities import Authorities
from kubelet_rs.certs.contexts import server_context
from kubelet_rs.certs.rotation import Rotation
from kubelet_rs.config.errors import ConfigError
from kubelet_rs.config.kubeconfig import Pem
from kubelet_rs.config.settings import Config
from kubelet_rs.generated.core import NodeAddress
from kubelet_rs.support.files import write_atomically
from kubelet_rs.support.logging import get_logger
from kubelet_rs.support.threads import in_own_thread, in_thread

log = get_logger(__name__)

_IP_TYPES, _NAME_TYPES = ("InternalIP", "ExternalIP"), ("Hostname", "InternalDNS", "ExternalDNS")


def certificate_names(addresses: list[NodeAddress], *, needs_ip: bool) -> frozenset[str]:
    """The names that a certificate needs for a Node's addresses, which the API server does not check.

    With `needs_ip` there are none until the Node has an IP address, which a cloud's controller may add later.
    """
    ips, names = set(), set()
    for each in addresses:
        kind, address = each.get("type"), each.get("address", "")
        if kind in (*_IP_TYPES, *_NAME_TYPES) and address:
            try:
                ips.add(str(ipaddress.ip_address(address)))
            except ValueError:
                if kind in _NAME_TYPES:
                    names.add(address)
    return frozenset(ips | names if ips or not needs_ip else ())


class ServingCertificate:
    def __init__(self, config: Config, client: ApiClient | None, addresses: Callable[[], list[NodeAddress]]) -> None:
        self._config, self._addresses = config, addresses
        self._signer = client if config.server_tls_bootstrap else None
        self._store = store.Store(config.cert_dir, "server")
        self._certificate = Pem(config.tls_cert_file or f"{config.cert_dir}/kubelet.crt")
        self._key = Pem(config.tls_private_key_file or f"{config.cert_dir}/kubelet.key")
        self._client_ca = Pem(config.authentication_x509_client_ca_file)
        self._pair = b""
        self.context: SSL.Context | None = None
        """For the next handshake; none while a signing request is still waiting."""
        self.clients: Authorities | None = None
        """For the next request."""
        self.made = asyncio.Event()
        """Not set while the self-signed certificate is still to be made. Until then, callers should be left waiting."""

    async def start(self) -> None:
        """Raises ConfigError."""
        if self._signer:
            self._pair = await in_thread(self._store.load)
        if not self._pair and (
            self._config.tls_cert_file or (not self._signer and os.path.exists(self._certificate.file))
        ):
            self._pair = await in_thread(store.read_pair, self._certificate, self._key)
        if self._pair or self._signer:
            self.made.set()
        self._use(self._pair, await self._read_authorities())

    async def run(self) -> None:
        """Raises ConfigError if the self-signed certificate cannot be made."""
        if not self.made.is_set():
            await self._sign_own()
            self.made.set()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(store.follow([self._client_ca.file], self._reload_authorities), name="client-ca")
            if signer := self._signer:

                async def requester() -> ApiClient:
                    return signer

                def names() -> frozenset[str]:
                    return certificate_names(self._addresses(), needs_ip=not self._config.gate("AllowDNSOnlyNodeCSR"))

                await Rotation(self._config.node_name, self._store, self._pair, requester, self._install, names).run()
            elif self._config.gate("ReloadKubeletServerCertificateFile"):
                await store.follow([self._certificate.file, self._key.file], self._reload_pair)
            await asyncio.Future()

    def _use(self, pair: bytes, clients: Authorities | None) -> None:
        try:
            self.context = server_context(self._config, pair, clients) if pair else None
        except ValueError as error:
            raise ConfigError(f"cannot set up TLS: {error}") from None
        self._pair, self.clients = pair, clients

    async def _install(self, pair: bytes) -> None:
        self._use(pair, self.clients)

    async def _reload_pair(self) -> None:
        if (pair := await in_thread(store.read_pair, self._certificate, self._key)) != self._pair:
            self._use(pair, self.clients)
            log.info("Loaded a new serving certificate", file=self._certificate.file)

    async def _read_authorities(self) -> Authorities | None:
        if not self._client_ca:
            return None
        bundle = await in_thread(store.read, self._client_ca)
        if self.clients and bundle == self.clients.bundle:
            return self.clients
        try:
            return await in_thread(Authorities, bundle)
        except ValueError as error:
            raise ConfigError(f"{self._client_ca.file}: authentication.x509.clientCAFile: {error}") from None

    async def _reload_authorities(self) -> None:
        if (clients := await self._read_authorities()) is not self.clients:
            self._use(self._pair, clients)
            log.info("Loaded new client authorities", file=self._client_ca.file)

    async def _sign_own(self) -> None:
        def save(made: bytes) -> None:
            os.makedirs(self._config.cert_dir, 0o755, exist_ok=True)
            # The certificate goes last, because it is what says that the pair is there.
            write_atomically(self._key.file, pem.tidy(made, b"PRIVATE KEY"))
            write_atomically(self._certificate.file, pem.tidy(made, b"CERTIFICATE"), 0o644)

        try:
            await in_thread(save, await in_own_thread(keygen.self_signed, self._config.node_name))
        except (OSError, ValueError) as error:
            raise ConfigError(f"{self._certificate.file}: cannot make a self-signed certificate: {error}") from None
        self._use(await in_thread(store.read_pair, self._certificate, self._key), self.clients)
        log.info("Made a self-signed serving certificate", file=self._certificate.file)
