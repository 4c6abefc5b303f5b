"""Spans, and their way to a collector."""

import asyncio
import struct
import time

import grpc
import pytest

from kubelet_rs import _native
from kubelet_rs.config.settings import Config
from kubelet_rs.server import otlp
from kubelet_rs.support.tracing import exporting, span


def test_without_an_exporter_a_span_is_one_shared_object():
    assert span("a", b=1) is span("c")


def test_a_trace_is_kept_or_dropped_as_a_whole():
    spans = []
    with exporting(0.5, spans.append):
        for _ in range(200):
            with span("outer"), span("inner"):
                pass
    assert 80 < len(spans) < 320
    for inner, outer in zip(spans[::2], spans[1::2], strict=True):
        assert (inner.trace_id, inner.parent_id, outer.parent_id) == (outer.trace_id, outer.span_id, b"")


async def test_spans_reach_a_collector(monkeypatch):
    monkeypatch.setattr(otlp, "GATHER_SECONDS", 0)
    received = asyncio.Queue()

    async def export(request, context):
        received.put_nowait(request)
        return b""

    _, service, method = otlp.METHOD.split("/")
    handler = grpc.method_handlers_generic_handler(service, {method: grpc.unary_unary_rpc_method_handler(export)})
    collector = grpc.aio.server(handlers=[handler])
    endpoint = f"127.0.0.1:{collector.add_insecure_port('127.0.0.1:0')}"
    await collector.start()
    config = Config(tracing_endpoint=endpoint, tracing_sampling_rate_per_million=10**6)
    exporter = asyncio.create_task(otlp.run_exporter(config))
    await asyncio.sleep(0)
    began = time.time_ns()
    with pytest.raises(KeyError), span("sync", name="p\udcff", count=0, ok=False):
        raise KeyError("hunter2")
    data = await asyncio.wait_for(received.get(), 20)
    exporter.cancel()
    await asyncio.wait([exporter])
    await collector.stop(None)
    (found,) = _native.Codec(otlp.SCHEMA).decode("otlp.Export", data)["resource_spans"][0]["scope_spans"][0]["spans"]
    values = {a["key"]: next(v for v in a["value"].values() if v is not None) for a in found["attributes"]}
    assert (found["name"], values) == ("sync", {"name": "p?", "count": 0, "ok": False})
    assert found["status"] == {"code": 2, "message": "KeyError"}
    assert began <= struct.unpack("<Q", struct.pack("<d", found["start_time_unix_nano"]))[0] <= time.time_ns()
