import asyncio
import base64
import contextlib
import dataclasses
import json
import os

import pytest
from cryptography import x509
from cryptography.x509.oid import ExtendedKeyUsageOID

from harness.fake_api import Authority, answer, at, listing, until
from kubelet_rs.apiserver.client import ApiError
from kubelet_rs.certs import keygen, pem, plugin, rotation
from kubelet_rs.certs.connect import connect
from kubelet_rs.certs.store import Store
from kubelet_rs.config.errors import ConfigError
from kubelet_rs.config.kubeconfig import ExecPlugin, Pem, load_kubeconfig
from kubelet_rs.config.settings import Config

V1 = "client.authentication.k8s.io/v1"
OWN = "CN=system:node:n,O=system:nodes"


@pytest.fixture
def kubeconfig(api, tmp_path):
    def write(name, pair=None, embedded=False, **user):
        if embedded:
            user |= dict.fromkeys(("client-certificate-data", "client-key-data"), base64.b64encode(pair).decode())
        elif pair:
            (tmp_path / "own.pem").write_bytes(pair)
            user |= {"client-certificate": "own.pem", "client-key": "own.pem"}
        cluster = {"server": api.url, "certificate-authority-data": base64.b64encode(api.authority.pem).decode()}
        document = {
            "current-context": "x",
            "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": cluster}],
            "users": [{"name": "u", "user": user}],
        }
        (tmp_path / name).write_text(json.dumps(document))
        return str(tmp_path / name)

    def handle(request):
        if request.path == at("who").url():
            request.reply(answer(user=request.peer.user, token=request.headers.get("authorization")))

    api.handle = handle
    return write


@pytest.fixture
def start(tmp_path, spawn):
    async def start(**settings):
        settings = {"kubeconfig": str(tmp_path / "own.conf"), "cert_dir": str(tmp_path / "pki")} | settings
        connection = await connect(Config(hostname_override="n", **settings))
        spawn(connection.run())
        return connection.client

    return start


async def decide(api, outcome="Approved"):
    """Returns the request that made the CSR."""
    post = await api.next(lambda request: request.method == "POST")
    post.reply({"metadata": {"name": "csr-1"}})
    asked = x509.load_pem_x509_csr(base64.b64decode(post.json["spec"]["request"]))
    assert b"PRIVATE" not in base64.b64decode(post.json["spec"]["request"])
    assert asked.subject.rfc4514_string() == "CN=system:node:n,O=system:nodes"
    certificate = base64.b64encode(api.authority.sign(asked.subject, asked.public_key())).decode()
    (await api.next(lambda request: request.method == "GET")).reply(listing({"metadata": {"name": "csr-1"}}))
    status = {"conditions": [{"type": outcome}], "certificate": certificate}
    watch = await api.next(lambda request: "watch" in request.query)
    watch.event("MODIFIED", {"metadata": {"name": "csr-1"}, "status": status})
    return post


def issued(api, subject, **life):
    key = keygen.pod_key("ECDSAP256")
    return api.authority.sign(x509.Name.from_rfc4514_string(subject), key.public_key(), **life) + keygen.pkcs8(key)


async def becomes(client, user):
    async with asyncio.timeout(20):
        while (await client.get(at("who"), urgent=True))["user"] != user:
            await asyncio.sleep(0.01)


async def test_without_a_kubeconfig_the_node_is_standalone():
    assert await connect(Config()) is None


@pytest.mark.parametrize("rotate", [False, True])
async def test_bootstrap_goes_on_in_the_background_and_happens_once(api, kubeconfig, start, tmp_path, rotate):
    settings = {"bootstrap_kubeconfig": kubeconfig("boot.conf", token="join"), "rotate_certificates": rotate}
    client = await start(**settings)
    with pytest.raises(ApiError, match="waiting for its client certificate"):
        await client.get(at("who"))
    assert (await decide(api)).headers["authorization"] == "Bearer join"
    await until((tmp_path / "own.conf").exists)
    assert await client.get(at("who")) == answer(user="system:node:n", token=None)
    current = tmp_path / "pki/kubelet-client-current.pem"
    assert (current.is_symlink(), current.stat().st_mode & 0o777) == (True, 0o600)
    assert load_kubeconfig(str(tmp_path / "own.conf")).key.file == str(current)

    await becomes(await start(**settings), "system:node:n")
    os.remove(settings["bootstrap_kubeconfig"])
    await becomes(await start(**settings), "system:node:n")
    assert [request.method for request in api.requests].count("POST") == 1


async def test_with_rotation_a_lost_kubeconfig_is_written_again_for_the_stored_certificate(
    api, kubeconfig, start, tmp_path
):
    (store := Store(str(tmp_path / "pki"), "client")).save(issued(api, OWN))
    client = await start(bootstrap_kubeconfig=kubeconfig("boot.conf", token="join"), rotate_certificates=True)
    await becomes(client, "system:node:n")
    assert load_kubeconfig(str(tmp_path / "own.conf")).certificate.file == store.current
    assert "POST" not in [request.method for request in api.requests]


async def test_without_rotation_a_node_whose_kubeconfig_is_deleted_joins_anew(api, kubeconfig, start, tmp_path):
    Store(str(tmp_path / "pki"), "client").save(Authority("former cluster").pair("system:node:n"))
    client = await start(bootstrap_kubeconfig=kubeconfig("boot.conf", token="join"))
    assert (await decide(api)).headers["authorization"] == "Bearer join"
    await until((tmp_path / "own.conf").exists)
    await becomes(client, "system:node:n")


async def test_a_kubeconfig_whose_authority_file_is_gone_falls_back_on_the_bootstrap_token(
    api, kubeconfig, start, tmp_path
):
    kubeconfig("own.conf", issued(api, OWN))
    document = json.loads((tmp_path / "own.conf").read_text())
    document["clusters"][0]["cluster"] = {"server": api.url, "certificate-authority": "gone.crt"}
    (tmp_path / "own.conf").write_text(json.dumps(document))
    with pytest.raises(ConfigError, match=r"gone\.crt"):
        await start()
    await start(bootstrap_kubeconfig=kubeconfig("boot.conf", token="join"))
    assert (await decide(api)).headers["authorization"] == "Bearer join"


@pytest.mark.parametrize(
    ("subject", "renewed"),
    [(OWN, False), (f"{OWN},O=more", False), ("CN=system:node:old,O=system:nodes", True), ("CN=system:node:n", True)],
)
async def test_a_young_certificate_in_a_file_is_replaced_only_if_it_is_not_the_nodes(
    api, kubeconfig, start, tmp_path, subject, renewed
):
    kubeconfig("own.conf", issued(api, subject))
    client = await start(rotate_certificates=True)
    assert not os.path.lexists(tmp_path / "pki/kubelet-client-current.pem")
    if renewed:
        await decide(api)
        await until((tmp_path / "pki/kubelet-client-current.pem").exists)
    await becomes(client, "system:node:n")
    await asyncio.sleep(0.2)
    assert [request.method for request in api.requests].count("POST") == renewed


async def test_an_aging_certificate_asks_for_its_successor_and_again_if_denied(api, kubeconfig, start, tmp_path):
    kubeconfig("own.conf", pair := issued(api, OWN, age=10**6))
    (store := Store(str(tmp_path / "pki"), "client")).save(pair)
    client = await start(rotate_certificates=True)
    assert (await decide(api, "Denied")).peer.user == "system:node:n"
    assert (await client.get(at("who")))["user"] == "system:node:n"
    await decide(api)
    await until(lambda: pem.first_certificate(store.load()) != pem.first_certificate(pair))
    await becomes(client, "system:node:n")


async def test_rotation_stores_an_embedded_certificate_and_replaces_it_at_once(api, kubeconfig, start, tmp_path):
    kubeconfig("own.conf", pair := issued(api, OWN), embedded=True)
    await start(rotate_certificates=True)
    assert pem.blocks(Store(str(tmp_path / "pki"), "client").load(), b"") == pem.blocks(pair, b"")
    assert (await decide(api)).peer.user == "system:node:n"
    await until(lambda: pem.blocks(Store(str(tmp_path / "pki"), "client").load(), b"") != pem.blocks(pair, b""))


@pytest.mark.parametrize("lives", [[-1], [3600, -1]], ids=["its own", "further up its chain"])
async def test_an_expired_certificate_falls_back_on_the_bootstrap_token(api, kubeconfig, start, lives):
    own, *others = (api.authority.pair("old", left=left) for left in lives)
    kubeconfig("own.conf", own + pem.tidy(b"".join(others), b"CERTIFICATE"))
    await start(bootstrap_kubeconfig=kubeconfig("boot.conf", token="join"))
    post = await decide(api)
    assert (post.peer.user, post.headers["authorization"]) == (None, "Bearer join")


async def test_the_stored_certificate_wins_over_the_kubeconfigs_unless_it_is_damaged(api, kubeconfig, start, tmp_path):
    kubeconfig("own.conf", api.authority.pair("first"))
    Store(str(tmp_path / "pki"), "client").save(api.authority.pair("rotated"))
    await becomes(await start(rotate_certificates=True), "rotated")
    (tmp_path / "pki/kubelet-client-current.pem").write_text("-----BEGIN CERT")
    await becomes(await start(rotate_certificates=True), "first")


def test_renewal_is_due_late_in_a_certificates_life():
    assert all(1700 <= rotation.renewal_time(pem.Certificate(1000, 2000, frozenset())) <= 1900 for _ in range(200))


async def test_a_certificate_replaced_on_disk_is_used_and_a_broken_one_is_not(api, kubeconfig, start, tmp_path, capfd):
    kubeconfig("own.conf", api.authority.pair("first"))
    client = await start()
    (tmp_path / "own.pem").write_text("half written")
    await until(lambda: "keeping the last good one" in capfd.readouterr().err)
    await becomes(client, "first")
    (tmp_path / "own.pem").write_bytes(api.authority.pair("second"))
    await becomes(client, "second")


async def test_missing_files_stop_the_start_and_are_named(api, kubeconfig, start, tmp_path):
    with pytest.raises(ConfigError, match=r"boot\.conf.*own\.conf"):
        await start(bootstrap_kubeconfig=str(tmp_path / "boot.conf"))
    kubeconfig("own.conf", **{"client-certificate": "gone.crt", "client-key": "gone.key"})
    with pytest.raises(ConfigError, match=r"gone\.crt: No such file"):
        await start()
    with pytest.raises(ConfigError, match="certificate-authority: there is no PEM certificate"):
        api.connect(authority=Pem(data=b"junk"))


async def test_a_token_file_is_read_again_after_a_refusal(api, tmp_path):
    api.handle = lambda r: r.reply(answer()) if r.headers["authorization"] == "Bearer new" else r.fail(401)
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbfold\r\n")
    client = api.connect(token_file=str(tmp_path / "token"))
    (tmp_path / "token").write_text("new\n")
    with pytest.raises(ApiError):
        await client.get(at("x"))
    await client.get(at("x"))
    assert [request.headers["authorization"] for request in api.requests] == ["Bearer old", "Bearer new"]


@pytest.fixture
def granting(tmp_path, monkeypatch):
    """A plugin that answers with the last status given here, and logs what it is asked."""
    monkeypatch.setattr(plugin, "_LEAST_USE", 0)

    def granting(version=V1, **status):
        (tmp_path / "grant").write_text(json.dumps({"kind": "ExecCredential", "apiVersion": version, "status": status}))
        script = 'echo "$KUBERNETES_EXEC_INFO" >>"$AT/calls"; cat "$AT/grant"'
        return ExecPlugin(version, "sh", ("-c", script), {"AT": str(tmp_path)}, {"server": "https://api"})

    return granting


@pytest.mark.parametrize("version", [V1, f"{V1}beta1"])
async def test_a_plugin_runs_once_for_many_requests_and_again_after_a_refusal(api, granting, tmp_path, version):
    api.handle = lambda request: request.fail(401) if request.path == at("refuse").url() else request.reply(answer())
    client = api.connect(plugin=granting(version, token="one"))
    await asyncio.gather(*(client.get(at("x")) for _ in range(5)))
    asked = json.loads((tmp_path / "calls").read_text())
    assert (asked["apiVersion"], asked["spec"]["interactive"]) == (version, False)
    assert base64.b64decode(asked["spec"]["cluster"]["certificate-authority-data"]) == api.authority.pem
    granting(version, token="two")
    with pytest.raises(ApiError):
        await client.get(at("refuse"))
    await client.get(at("x"))
    assert [request.headers["authorization"] for request in api.requests] == ["Bearer one"] * 6 + ["Bearer two"]


async def test_a_plugins_certificate_is_replaced_when_it_expires(api, kubeconfig, granting):
    def grant(name, expiry):
        pair = api.authority.pair(name).decode()
        return granting(clientCertificateData=pair, clientKeyData=pair, expirationTimestamp=expiry)

    client = api.connect(plugin=grant("one", "2020-01-01T00:00:00Z"))
    assert await client.get(at("who")) == answer(user="one", token=None)
    grant("two", "2120-01-01T00:00:00Z")
    assert (await client.get(at("who")))["user"] == "two"


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("echo secret >&2; exit 3", "exit status 3"),
        ("echo secret", "not JSON"),
        ("echo {}", "not an ExecCredential"),
        ("sleep 30", "did not end"),
    ],
)
async def test_a_failing_plugin_fails_the_request_with_the_cause(api, monkeypatch, script, cause):
    monkeypatch.setattr(plugin, "TIMEOUT", 0.1 if "sleep" in script else 20)
    with pytest.raises(ApiError, match=cause) as caught:
        await api.connect(plugin=ExecPlugin(V1, "sh", ("-c", script))).get(at("x"))
    assert "secret" not in str(caught.value)
    assert not api.requests


async def test_a_slow_plugin_outlives_the_requests_that_waited_for_it(api, granting, tmp_path):
    api.handle, quick = lambda request: request.reply(answer()), granting(token="one")
    client = api.connect(plugin=dataclasses.replace(quick, args=("-c", f"sleep 0.5; {quick.args[1]}")))
    async with asyncio.timeout(20):
        while not api.requests:
            with contextlib.suppress(ApiError):
                await client.get(at("x"), timeout=0.1)
    assert len((tmp_path / "calls").read_text().splitlines()) == 1


async def test_a_token_stands_in_for_a_token_file_that_is_missing(api, tmp_path):
    api.handle = lambda request: request.reply(answer())
    await api.connect(token="given", token_file=str(tmp_path / "later")).get(at("x"))
    assert api.requests[0].headers["authorization"] == "Bearer given"


def test_a_rotation_that_the_go_kubelet_left_half_done_is_finished(api, tmp_path):
    store, pair = Store(str(tmp_path), "client"), api.authority.pair("new")
    store.save(pair)
    os.rename(store.current, tmp_path / "kubelet-client-updated.pem")
    assert pem.blocks(store.load(), b"") == pem.blocks(pair, b"") and os.path.islink(store.current)


def test_a_pair_in_two_files_serves_until_one_is_issued(api, tmp_path):
    store, given, issued = Store(str(tmp_path), "server"), api.authority.pair("given"), api.authority.pair("issued")
    for suffix in ("crt", "key"):
        (tmp_path / f"kubelet-server.{suffix}").write_bytes(given)
    assert "given" in pem.first_certificate(store.load()).names
    store.save(issued)
    assert "issued" in pem.first_certificate(store.load()).names


@pytest.mark.parametrize(
    ("purpose", "flaw", "refusal"),
    [
        (ExtendedKeyUsageOID.ANY_EXTENDED_KEY_USAGE, "", ""),
        (ExtendedKeyUsageOID.ANY_EXTENDED_KEY_USAGE, "name", "certificate verify failed"),
        (ExtendedKeyUsageOID.ANY_EXTENDED_KEY_USAGE, "issuer", "certificate verify failed"),
        (ExtendedKeyUsageOID.ANY_EXTENDED_KEY_USAGE, "age", "certificate verify failed"),
        (ExtendedKeyUsageOID.CLIENT_AUTH, "", "lacks serverAuth"),
    ],
)
async def test_a_server_certificate_for_any_purpose_is_judged_like_others(
    api, kubeconfig, tmp_path, purpose, flaw, refusal
):
    issuer = Authority() if flaw == "issuer" else api.authority
    pair = issuer.pair("api", x509.ExtendedKeyUsage([purpose]), left=-1 if flaw == "age" else 3600)
    (tmp_path / "api.pem").write_bytes(pair)
    api.tls.load_cert_chain(tmp_path / "api.pem")
    client = api.connect(server_name="other" if flaw == "name" else "api")
    with pytest.raises(ApiError, match=refusal) if refusal else contextlib.nullcontext():
        await client.get(at("who"))
    assert len(api.requests) == (not refusal)
