import asyncio
import base64
import contextlib
import socket
import ssl

import pytest
from cryptography import x509

from harness.fake_api import Authority, listing, until
from kubelet_rs.certs import pem, rotation
from kubelet_rs.certs.authorities import UntrustedError
from kubelet_rs.certs.contexts import client_contexts
from kubelet_rs.certs.serving import ServingCertificate, certificate_names
from kubelet_rs.config.errors import ConfigError
from kubelet_rs.config.settings import Config
from kubelet_rs.server.access import certificate_user
from kubelet_rs.support import metrics
from kubelet_rs.transport.tls import TlsLayer


def client_context(*arguments, **options):
    return client_contexts(*arguments, **options)[0]


@pytest.fixture
async def serve(tmp_path, spawn):
    """Starts a listener that greets each client by its certificate's name. Returns a function that visits it."""
    listeners = []

    async def serve(client=None, addresses=list, **settings):
        config = Config(hostname_override="n", cert_dir=str(tmp_path), **settings)
        serving = ServingCertificate(config, client, addresses)

        class Greeter(asyncio.Protocol):
            def connection_made(self, transport):
                chain = transport.get_extra_info("peer_chain")
                try:
                    name = certificate_user(serving.clients.verify(chain)).name if chain else "anonymous"
                except UntrustedError:
                    name = "untrusted"
                transport.write(name.encode())
                transport.close()

        class Refuser(asyncio.Protocol):
            def connection_made(self, transport):
                transport.close()

        def accept():
            return TlsLayer(serving.context, Greeter()) if serving.context else Refuser()

        await serving.start()
        spawn(serving.run())
        await serving.made.wait()
        listeners.append(await asyncio.get_running_loop().create_server(accept, "127.0.0.1", 0))
        address = listeners[-1].sockets[0].getsockname()

        def visit(pair=b"", tls=None, name=None, sessions=None):
            tls = tls or client_context(None, pair, insecure=True)
            with (
                contextlib.suppress(OSError),
                tls.wrap_socket(
                    socket.create_connection(address), server_hostname=name, session=sessions and sessions[0]
                ) as link,
            ):
                if sessions:
                    sessions[0] = link.session
                served = ssl.DER_cert_to_PEM_cert(link.getpeercert(True)).encode()
                return (greeting := link.recv(100).decode()) and (greeting, pem.first_certificate(served).names)

        return lambda **how: asyncio.to_thread(visit, **how)

    yield serve
    for listener in listeners:
        listener.close()


async def comes_to(visit, wanted, **how):
    async with asyncio.timeout(20):
        while await visit(**how) != wanted:
            await asyncio.sleep(0.02)


def own_pair(tmp_path, name):
    (tmp_path / "own.pem").write_bytes(Authority().pair(name))
    return dict.fromkeys(("tls_cert_file", "tls_private_key_file"), str(tmp_path / "own.pem"))


async def test_a_self_signed_certificate_vouches_for_the_nodes_name_and_is_kept(serve, tmp_path):
    await serve()
    trust = client_context((tmp_path / "kubelet.crt").read_bytes(), b"")
    assert await (await serve())(tls=trust, name="n") == ("anonymous", {"n"})
    assert (tmp_path / "kubelet.key").stat().st_mode & 0o777 == 0o600


async def test_start_up_does_not_wait_for_the_self_signed_certificate_and_a_failure_to_make_it_is_fatal(tmp_path):
    (tmp_path / "file").touch()
    serving = ServingCertificate(Config(hostname_override="n", cert_dir=str(tmp_path / "file/pki")), None, list)
    await serving.start()
    assert not serving.made.is_set()
    with pytest.raises(ConfigError, match="cannot make a self-signed certificate"):
        await serving.run()


@pytest.mark.parametrize("suite", ["TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256", "TLS_RSA_WITH_AES_128_GCM_SHA256"])
async def test_the_self_signed_certificate_serves_tls12_with_only_rsa_ciphers(serve, tmp_path, suite):
    visit = await serve(tls_cipher_suites=(suite,))
    trust = client_context((tmp_path / "kubelet.crt").read_bytes(), b"")
    trust.maximum_version = ssl.TLSVersion.TLSv1_2
    trust.set_ciphers("ALL")
    assert await visit(tls=trust, name="n") == ("anonymous", {"n"})


async def test_new_files_reach_clients_that_send_no_name_and_a_removed_authority_is_shut_out(serve, tmp_path):
    old, new = Authority("old"), Authority("new")
    (tmp_path / "ca").write_bytes(old.pem)
    visit = await serve(authentication_x509_client_ca_file=str(tmp_path / "ca"), **own_pair(tmp_path, "first"))
    assert (await visit(pair=old.pair("ann")))[0] == "ann"
    assert (await visit(pair=new.pair("bob")))[0] == "untrusted"
    own_pair(tmp_path, "second")
    (tmp_path / "ca").write_bytes(new.pem)
    await comes_to(visit, ("bob", {"second", "127.0.0.1"}), pair=new.pair("bob"))
    assert (await visit(pair=old.pair("ann")))[0] == "untrusted"
    assert (await visit())[0] == "anonymous"


async def test_a_tls12_session_does_not_outlive_its_clients_authority(serve, tmp_path):
    old, new = Authority("old"), Authority("new")
    (tmp_path / "ca").write_bytes(old.pem)
    visit = await serve(authentication_x509_client_ca_file=str(tmp_path / "ca"), **own_pair(tmp_path, "n"))
    tls, sessions = client_context(None, old.pair("ann"), insecure=True), [None]
    tls.maximum_version = ssl.TLSVersion.TLSv1_2
    for _ in range(2):
        assert (await visit(tls=tls, sessions=sessions))[0] == "ann"
    (tmp_path / "ca").write_bytes(new.pem)
    await comes_to(visit, ("bob", {"n", "127.0.0.1"}), pair=new.pair("bob"))
    assert (await visit(tls=tls, sessions=sessions))[0] == "untrusted"


async def test_an_emptied_authority_file_leaves_the_last_one_in_force(serve, tmp_path, capfd):
    authority = Authority()
    (tmp_path / "ca").write_bytes(authority.pem)
    settings = {"authentication_x509_client_ca_file": str(tmp_path / "ca"), **own_pair(tmp_path, "n")}
    visit = await serve(**settings)
    (tmp_path / "ca").write_bytes(b"")
    await until(lambda: "clientCAFile" in capfd.readouterr().err)
    assert (await visit(pair=authority.pair("ann")))[0] == "ann"
    with pytest.raises(ConfigError, match="clientCAFile"):
        await serve(**settings)


@pytest.mark.parametrize(
    ("settings", "served"),
    [
        ({}, True),
        ({"tls_min_version": "VersionTLS13"}, False),
        ({"tls_cipher_suites": ("TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305",)}, True),
        ({"tls_cipher_suites": ("TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256",)}, False),
        ({"tls_cipher_suites": ("TLS_AES_128_GCM_SHA256",)}, False),
    ],
)
async def test_the_tls_settings_decide_whether_a_tls12_chacha_client_is_served(serve, tmp_path, settings, served):
    visit = await serve(**settings, **own_pair(tmp_path, "n"))
    tls = client_context(None, b"", insecure=True)
    tls.maximum_version = ssl.TLSVersion.TLSv1_2
    tls.set_ciphers("ECDHE+CHACHA20")
    assert bool(await visit(tls=tls)) == served
    assert await visit()


async def test_a_certificate_is_requested_for_the_addresses_and_again_when_one_is_added(api, serve, monkeypatch):
    monkeypatch.setattr(rotation, "CHECK_PERIOD", 0.01)
    addresses, gates = [{"type": "Hostname", "address": "n"}], {"AllowDNSOnlyNodeCSR": True}
    visit = await serve(api.connect(), lambda: addresses, server_tls_bootstrap=True, feature_gates=gates)
    assert not await visit()
    before = await rotations()
    for names in ({"n"}, {"n", "fd00::1"}):
        post = await api.next(lambda request: request.method == "POST")
        assert post.json["spec"]["signerName"] == "kubernetes.io/kubelet-serving"
        asked = x509.load_pem_x509_csr(base64.b64decode(post.json["spec"]["request"]))
        signed = api.authority.sign(asked.subject, asked.public_key(), asked.extensions[0].value)
        post.reply({"metadata": {"name": "csr"}})
        status = {"conditions": [{"type": "Approved"}], "certificate": base64.b64encode(signed).decode()}
        first = await api.next(lambda request: "watch" not in request.query)
        first.reply(listing({"metadata": {"name": "csr"}, "status": status}))
        await comes_to(visit, ("anonymous", names))
        addresses.append({"type": "InternalIP", "address": "fd00:0::1"})
    assert await rotations() == before + 1  # the first had no certificate before it


async def rotations():
    name = b"kubelet_certificate_manager_server_rotation_seconds_count "
    return float((await metrics.render()).partition(name)[2].split()[0])


async def test_given_files_that_have_the_nodes_names_but_another_subject_are_replaced_at_once(api, serve, tmp_path):
    addresses = [{"type": "Hostname", "address": "n"}, {"type": "InternalIP", "address": "127.0.0.1"}]
    visit = await serve(api.connect(), lambda: addresses, server_tls_bootstrap=True, **own_pair(tmp_path, "n"))
    assert await visit() == ("anonymous", {"n", "127.0.0.1"})
    post = await api.next(lambda request: request.method == "POST")
    assert post.json["spec"]["signerName"] == "kubernetes.io/kubelet-serving"


def test_an_address_that_is_not_what_its_type_says_or_of_an_unknown_type_is_not_asked_for():
    addresses = {
        "Hostname": "10.0.0.1",
        "InternalIP": "<nil>",
        "ExternalIP": "2001:db8:0::1",
        "InternalDNS": "n.internal",
        "ExternalDNS": "",
        "Rack": "10.0.0.2",
    }
    names = certificate_names(
        [{"type": kind, "address": address} for kind, address in addresses.items()], needs_ip=True
    )
    assert names == {"10.0.0.1", "2001:db8::1", "n.internal"}


@pytest.mark.parametrize(("needs_ip", "names"), [(True, set()), (False, {"n"})])
def test_a_node_without_an_ip_address_asks_only_if_the_gate_allows(needs_ip, names):
    assert certificate_names([{"type": "Hostname", "address": "n"}], needs_ip=needs_ip) == names


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(("oldest", "served"), [("VersionTLS10", True), ("", False)])
async def test_tls10_is_spoken_only_if_asked_for(serve, tmp_path, oldest, served):
    visit = await serve(tls_min_version=oldest, **own_pair(tmp_path, "n"))
    tls = client_context(None, b"", insecure=True)
    tls.minimum_version = tls.maximum_version = ssl.TLSVersion.TLSv1
    tls.set_ciphers("ALL:@SECLEVEL=0")
    assert bool(await visit(tls=tls)) == served


async def test_curves_that_are_all_unknown_stop_the_start(serve, tmp_path):
    with pytest.raises(ConfigError, match="tlsCurvePreferences"):
        await serve(tls_curve_preferences=(7,), **own_pair(tmp_path, "n"))
