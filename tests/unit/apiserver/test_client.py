import asyncio

import pytest
from cycles import no_cycles
from fake_api import until

from kubelet_rs.apiserver.client import ApiError
from kubelet_rs.config.settings import Config
from kubelet_rs.support import metrics
from kubelet_rs.transport.exchange import Exchange


async def test_a_patch_names_its_kind_and_the_reply_loses_its_managed_fields(api):
    api.handle = lambda request: request.reply({"metadata": {"name": "a", "managedFields": []}})
    client = api.connect(server=f"{api.url}/prefix/")
    assert await client.patch("/pods/a?x=1", {"b": None}, kind="merge") == {"metadata": {"name": "a"}}
    assert await client.delete("/pods/a", parse=False) == {}
    patch, delete = api.requests
    assert (patch.method, patch.path, patch.query, patch.json) == ("PATCH", "/prefix/pods/a", {"x": "1"}, {"b": None})
    assert patch.headers["content-type"] == "application/merge-patch+json"
    assert patch.headers["user-agent"].startswith("kubelet/v1.34")
    assert (delete.method, delete.data) == ("DELETE", b"")
    labels = f'code="200",host="127.0.0.1:{api.port}",method="PATCH"'
    page = (await metrics.render()).decode()
    assert f"\nrest_client_requests_total{{{labels}}} 1\n" in page
    assert f"\nrest_client_requests_total{{{labels.replace('200', '404')}}} 0\n" in page


@pytest.mark.parametrize(
    ("status", "body", "wanted"),
    [
        (409, {"reason": "Conflict", "message": "stale"}, (409, "Conflict", "stale")),
        (502, b"<h1>Bad Gateway</h1>", (502, "", "the API server answered 502: <h1>Bad Gateway</h1>")),
        (200, b"[]", (0, "BadReply", "the API server's reply is not a JSON object: b'[]'")),
    ],
)
async def test_a_failure_carries_status_reason_and_message(api, status, body, wanted):
    api.handle = lambda request: request.reply(body, status)
    with pytest.raises(ApiError) as caught:
        await api.connect().get("/")
    assert (caught.value.status, caught.value.reason, caught.value.message) == wanted


async def test_a_failed_request_is_freed_without_the_garbage_collector(api):
    api.handle, client = lambda request: request.write(b"text"), api.connect()
    async with no_cycles(Exchange):
        with pytest.raises(ValueError, match="invalid literal"):
            await client.stream("/", int, timeout=10)


async def test_retry_after_is_obeyed_while_the_deadline_allows(api):
    client = api.connect()
    task = asyncio.create_task(client.post("/", {"a": 1}))
    for status in (429, 503):
        (await api.next()).fail(status, headers=[("retry-after", "0")])
    (await api.next()).fail(429, "busy", headers=[("retry-after", "600")])
    with pytest.raises(ApiError, match="busy"):
        await task
    assert [request.json for request in api.requests] == [{"a": 1}] * 3


async def test_an_urgent_request_passes_those_that_wait_for_the_rate_limit(api, spawn):
    api.handle = lambda request: request.reply({})
    client = api.connect(Config(kube_api_qps=1, kube_api_burst=1))
    for _ in range(100):
        spawn(client.get("/ordinary"))
    await until(lambda: api.requests)
    await client.get("/lease", urgent=True)
    assert len(api.requests) < 50


async def test_a_path_with_a_line_break_is_not_sent(api):
    with pytest.raises(ApiError, match="not a valid path"):
        await api.connect().get("/a\r\nb")
    assert not api.peers
