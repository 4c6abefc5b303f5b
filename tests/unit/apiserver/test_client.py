import asyncio
import gzip
import json
from urllib.parse import parse_qsl, urlsplit

import pytest

from harness.fake_api import answer, at, until
from kubelet_rs.apiserver.client import ApiError, status_error
from kubelet_rs.apiserver.paths import ApiPath
from kubelet_rs.config.settings import Config
from kubelet_rs.generated.coordination import Lease
from kubelet_rs.generated.core import Pod, Secret
from kubelet_rs.support import metrics


async def test_a_patch_names_its_kind_and_the_reply_loses_its_managed_fields(api):
    api.handle = lambda request: request.reply({"metadata": {"name": "a", "managedFields": []}})
    client = api.connect(server=f"{api.url}/prefix/")
    assert await client.patch(at("a").with_options(x=1), {"b": None}, kind="merge") == {"metadata": {"name": "a"}}
    assert await client.delete(at("a"), whole=False) == {"metadata": {"name": "a"}}
    patch, delete = api.requests
    assert (patch.method, patch.path, patch.query, patch.json) == (
        "PATCH",
        "/prefix/api/v1/pods/a",
        {"x": "1"},
        {"b": None},
    )
    assert patch.headers["content-type"] == "application/merge-patch+json"
    assert patch.headers["user-agent"].startswith("kubelet/v1.34")
    assert (delete.method, delete.data) == ("DELETE", b"")
    assert ["as=PartialObjectMetadata" in each.headers["accept"] for each in (patch, delete)] == [False, True]
    labels = f'code="200",host="127.0.0.1:{api.port}",method="PATCH"'
    page = (await metrics.render()).decode()
    assert f"\nrest_client_requests_total{{{labels}}} 1\n" in page
    assert f"\nrest_client_requests_total{{{labels.replace('200', '404')}}} 0\n" in page


@pytest.mark.parametrize(
    ("status", "body", "wanted"),
    [
        (409, {"kind": "Status", "reason": "Conflict", "message": "stale"}, (409, "Conflict", "stale")),
        (404, b"no route", (0, "NoStatus", "the API server, or something on the way to it, answered 404: no route")),
        (410, {}, (0, "NoStatus", "the API server, or something on the way to it, answered 410: {}")),
        (200, b"[]", (0, "BadReply", "the reply is not a JSON object")),
        (200, b'{"token":"secret', (0, "BadReply", "the reply is not a JSON object")),
        (200, {"status": "ok"}, (0, "BadReply", "the reply is not an object of the Kubernetes API")),
    ],
)
async def test_a_failure_carries_status_reason_and_message(api, status, body, wanted):
    api.handle = lambda request: request.reply(body, status)
    with pytest.raises(ApiError) as caught:
        await api.connect().get(at("x"))
    assert (caught.value.status, caught.value.reason, caught.value.message) == wanted


async def test_retry_after_is_obeyed_while_the_deadline_allows(api):
    client = api.connect()
    task = asyncio.create_task(client.post(at("x"), answer(a=1)))
    for status in (429, 503):
        (await api.next()).fail(status, headers=[("retry-after", "0")])
    (await api.next()).fail(429, "busy", headers=[("retry-after", "600")])
    with pytest.raises(ApiError, match="busy"):
        await task
    assert [request.json for request in api.requests] == [answer(a=1)] * 3


async def test_an_urgent_request_passes_those_that_wait_for_the_rate_limit(api, spawn):
    api.handle = lambda request: request.reply(answer())
    client = api.connect(Config(kube_api_qps=1, kube_api_burst=1))
    for _ in range(100):
        spawn(client.get(at("ordinary")))
    await until(lambda: api.requests)
    await client.get(at("lease"), urgent=True)
    assert len(api.requests) < 50


@pytest.mark.parametrize("name", ["", ".", "..", "../secrets/s", "a%2Fb"])
async def test_a_name_that_would_lead_to_another_object_is_not_sent(api, name):
    for path in (ApiPath(Pod, name, "ns"), ApiPath(Pod, "p", name)):
        with pytest.raises(ApiError, match="not the name of an object"):
            await api.connect().get(path)
    assert not api.peers


def test_names_and_selector_values_stay_text():
    assert ApiPath(Lease, "a?b=c\r\n#", "ns").url().endswith("/v1/namespaces/ns/leases/a%3Fb%3Dc%0D%0A%23")
    url = ApiPath(Secret).where("metadata.name", r"a,b=c\&watch=1").where("spec.driver", "d", equal=False).url()
    assert parse_qsl(urlsplit(url).query) == [("fieldSelector", r"metadata.name=a\,b\=c\\&watch\=1,spec.driver!=d")]


async def test_a_gateways_200_does_not_pass_for_a_write(api):
    api.handle = lambda request: request.reply(b"<html>Welcome</html>")
    with pytest.raises(ApiError, match="not a JSON object"):
        await api.connect().delete(at("x"), whole=False)


async def test_a_refusal_names_its_fields(api):
    api.handle = lambda request: request.reply(
        {"kind": "Status", "details": {"causes": [{"field": "metadata.uid"}]}}, 422
    )
    with pytest.raises(ApiError) as caught:
        await api.connect().patch(at("x"), {})
    assert (caught.value.status, caught.value.causes) == (422, ["metadata.uid"])


async def test_a_page_that_quotes_the_token_does_not_put_it_in_the_error(api):
    api.handle = lambda request: request.reply(request.headers["authorization"].encode(), 400)
    with pytest.raises(ApiError, match=r"400: Bearer \[token\]$"):
        await api.connect(token="hunter2").get(at("x"))


async def test_a_body_that_cannot_be_encoded_fails_only_its_request(api):
    with pytest.raises(ApiError, match="surrogates"):
        await api.connect().post(at("x"), {"name": "\udc80"})


@pytest.mark.parametrize(("message", "gone"), [('pods "web" not found', True), ('pod "web" not found', False)])
def test_admissions_404_from_a_cache_that_lags_does_not_say_that_a_pod_is_gone(message, gone):
    assert (status_error(404, {"reason": "NotFound", "message": message}).status == 404) == gone


async def test_a_list_may_come_compressed_unless_the_kubeconfig_says_no(api, monkeypatch):
    page = {"metadata": {"resourceVersion": "1"}, "items": [{"note": "x" * 3_000_000}]}
    packed = gzip.compress(json.dumps(page).encode())

    async def listed(body, **kubeconfig):
        api.handle = lambda request: request.reply(body, headers=[("content-encoding", "gzip")])
        return await api.connect(**kubeconfig).list_page(ApiPath(Pod), timeout=30, rate_limited=False)

    assert await listed(packed) == await listed(packed, compression=False) == page
    assert [each.headers["accept-encoding"] for each in api.requests] == ["gzip", "identity"]
    for damaged in (packed[:-20], packed[:20] + bytes(50) + packed[70:], b"plain text"):
        with pytest.raises(ApiError, match="cannot be unpacked"):
            await listed(damaged)
    monkeypatch.setattr("kubelet_rs.apiserver.client._MAX_BODY", 2 << 20)
    with pytest.raises(ApiError, match="too large"):
        await listed(packed)
