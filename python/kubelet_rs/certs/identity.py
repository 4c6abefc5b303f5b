"""Who the agent is to the API server: a certificate, a token or an exec plugin, and the connections that use them."""

import itertools
import os
import ssl
import time
from collections.abc import Sequence

from kubelet_rs.apiserver.client import ApiClient
from kubelet_rs.certs import store
from kubelet_rs.certs.authorities import Authorities
from kubelet_rs.certs.contexts import client_contexts, proxy_contexts
from kubelet_rs.certs.plugin import PluginRunner, is_token
from kubelet_rs.config.errors import ConfigError
from kubelet_rs.config.kubeconfig import Kubeconfig, Pem
from kubelet_rs.config.settings import Config
from kubelet_rs.config.usage import architecture
from kubelet_rs.support.backoff import TokenBucket
from kubelet_rs.support.logging import get_logger
from kubelet_rs.support.threads import in_thread
from kubelet_rs.transport.dial import UntrustedServerError, WrongPurposeError, dial
from kubelet_rs.transport.exchange import Connection, TransportError
from kubelet_rs.transport.pool import Pool
from kubelet_rs.transport.proxy import proxy_for

log = get_logger(__name__)

TOKEN_FILE_PERIOD = 60.0
_QPS_FOR_ZERO = 5


class Identity:
    """Credentials, with a client that uses them. Making one blocks, and raises ConfigError."""

    def __init__(self, config: Config, kubeconfig: Kubeconfig, pair: bytes = b"") -> None:
        self.kubeconfig, self.pair = kubeconfig, pair
        self.missing = ""
        """While set, requests fail with this text and are not sent."""
        self._secure = kubeconfig.server.startswith("https:")
        self._authorities: bytes | None = None
        self._contexts: list[ssl.SSLContext] = []
        self._token, self._token_read_at = kubeconfig.token, time.monotonic()
        if not is_token(self._token):
            raise ConfigError(f"{kubeconfig.path}: token: has characters that a token cannot")
        if kubeconfig.token_file:
            try:
                self._token = self._read_token()
            except ConfigError:
                if not self._token:
                    raise
        has_password = "authorization" in dict(kubeconfig.headers)
        plugin = None if self._token or has_password or kubeconfig.certificate else kubeconfig.plugin
        self._plugin = plugin and PluginRunner(plugin, kubeconfig.authority)
        if self._secure:
            self._contexts = self._make_contexts()[1]
        self.pool = Pool(self._dial)
        limit = TokenBucket(config.kube_api_qps or _QPS_FOR_ZERO, config.kube_api_burst)
        # The API server names the owner of our fields after the first word.
        agent = f"kubelet/{config.release.version} (linux/{architecture()}) kubelet-rs"
        headers = (("user-agent", agent), *(kubeconfig.headers if self._secure else ()))
        self.client = ApiClient(kubeconfig.server, self.pool, self, limit, headers, gzip=kubeconfig.compression)

    def use(self, pair: bytes) -> None:
        """Present this certificate from now on."""
        self.missing = ""
        if pair != self.pair:
            self.pair, self._contexts = pair, []
            self.pool.renew()

    async def token(self) -> str:
        if self.missing:
            raise TransportError(self.missing)
        if not self._secure:
            return ""
        if self._plugin:
            grant = await self._plugin.grant()
            if grant.pair:
                self.use(grant.pair)
            return grant.token
        if self.kubeconfig.token_file and time.monotonic() - self._token_read_at > TOKEN_FILE_PERIOD:
            self._token_read_at = time.monotonic()
            try:
                self._token = await in_thread(self._read_token)
            except ConfigError as error:
                log.error("Cannot read the token again; keeping the last one", err=error)
        return self._token

    def rejected(self, token: str) -> None:
        self._token_read_at = time.monotonic() - TOKEN_FILE_PERIOD
        if self._plugin:
            self._plugin.rejected(token)

    def _read_token(self) -> str:
        token = store.read(Pem(self.kubeconfig.token_file)).decode("utf-8-sig", errors="replace").strip()
        if not token or not is_token(token):
            raise ConfigError(f"{self.kubeconfig.token_file}: does not hold a token")
        return token

    def _make_contexts(self) -> tuple[bytes, list[ssl.SSLContext]]:
        """The pair that they present, and the contexts. The authorities are read anew for every connection."""
        source, pair, contexts = self.kubeconfig.authority, self.pair, self._contexts
        try:
            authorities = store.read(source) if source else None
            if not contexts or authorities != self._authorities:
                contexts = client_contexts(authorities, pair, insecure=self.kubeconfig.insecure)
                self._authorities = authorities
        except (ConfigError, ValueError) as error:
            if self._authorities is None:
                raise ConfigError(f"{self.kubeconfig.path}: certificate-authority: {error}") from None
            log.error("Cannot read the cluster's authorities again; keeping the last ones", err=error)
            contexts = client_contexts(self._authorities, pair)
        return pair, contexts

    async def _dial(self) -> Connection:
        server, name = self.kubeconfig.server, self.kubeconfig.server_name
        proxy = self.kubeconfig.proxy_url or proxy_for(server, os.environ)
        contexts: Sequence[ssl.SSLContext | None] = [None]
        for_proxy: Sequence[ssl.SSLContext | None] = [None]
        if self._secure:
            pair, made = await in_thread(self._make_contexts)
            contexts = made
            if pair == self.pair:  # otherwise the pool is about to turn this connection down
                self._contexts = made
        if proxy.strip().lower().startswith("https:"):
            for_proxy = await in_thread(proxy_contexts, self._authorities, self.pair, insecure=self.kubeconfig.insecure)
        refusals: list[UntrustedServerError] = []
        for tls, proxy_tls in itertools.product(contexts, for_proxy):
            try:
                try:
                    return await dial(server, tls, name, proxy, proxy_tls)
                except WrongPurposeError:
                    if self._authorities is None:
                        raise
                    # Python cannot turn off that one rule of OpenSSL's, so the whole check is made after the handshake.
                    judge = (await in_thread(Authorities, self._authorities)).verify_server
                    (unchecked,) = await in_thread(client_contexts, None, self.pair, insecure=True)
                    return await dial(server, unchecked, name, proxy, proxy_tls, judge)
            except UntrustedServerError as refusal:
                refusals.append(refusal)
        raise refusals[-1]
