"""Sends spans to an OpenTelemetry collector, by OTLP over gRPC without TLS, as the Go kubelet does.

Finished spans wait in a bounded queue, and one loop sends them in batches. A batch that fails is dropped.
"""

import asyncio
import sys
from collections import deque
from collections.abc import Mapping

from kubelet_rs import _native
from kubelet_rs.config.settings import Config
from kubelet_rs.model.api import Json
from kubelet_rs.support import tracing
from kubelet_rs.support.logging import get_logger
from kubelet_rs.support.tasks import Waker
from kubelet_rs.transport.rpc import Channel, RpcError

log = get_logger(__name__)

METHOD = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"
QUEUE, BATCH, GATHER_SECONDS = 2048, 512, 1.0
SCHEMA = """
package otlp
Export resource_spans:[ResourceSpans]
ResourceSpans resource:Resource scope_spans:[ScopeSpans]
Resource attributes:[KeyValue]
ScopeSpans scope:Scope spans:[Span]
Scope name:string
Span trace_id:bytes span_id:bytes 4=parent_span_id:bytes name:string kind:int32 start_time_unix_nano:double
    end_time_unix_nano:double attributes:[KeyValue] 15=status:Status
Status 2=message:string code:int32
KeyValue key:string value:AnyValue
AnyValue string_value:string?value bool_value:bool?value int_value:int64?value double_value:double?value
"""
_INTERNAL, _ERROR = 1, 2


def _fixed64(number: int) -> float:
    """The codec has no fixed64. A double with the same bits is the same on the wire."""
    return float(memoryview(number.to_bytes(8, sys.byteorder)).cast("d")[0])


def _value(value: object) -> Json:
    if isinstance(value, bool):
        return {"bool_value": value}
    if isinstance(value, int) and value.bit_length() < 64:
        return {"int_value": value}
    if isinstance(value, float):
        return {"double_value": value}
    return {"string_value": str(value).encode(errors="replace")[:1024].decode(errors="ignore")}


def _attributes(values: Mapping[str, object]) -> list[Json]:
    return [{"key": key, "value": _value(value)} for key, value in values.items()]


def _span(span: tracing.Span) -> Json:
    return {
        "trace_id": span.trace_id,
        "span_id": span.span_id,
        "parent_span_id": span.parent_id,
        "name": span.name,
        "kind": _INTERNAL,
        "start_time_unix_nano": _fixed64(span.began),
        "end_time_unix_nano": _fixed64(span.ended),
        "attributes": _attributes(span.attributes),
        "status": {"code": _ERROR, "message": span.error} if span.error else None,
    }


async def run_exporter(config: Config) -> None:
    """Runs for ever, with nothing to do if tracing is off."""
    if not config.tracing_endpoint or not config.tracing_sampling_rate_per_million:
        await asyncio.Event().wait()
    codec, channel, waker = _native.Codec(SCHEMA), Channel(config.tracing_endpoint), Waker()
    resource = {"attributes": _attributes({"service.name": "kubelet", "host.name": config.node_name})}
    queue: deque[tracing.Span] = deque(maxlen=QUEUE)

    def finished(span: tracing.Span) -> None:
        queue.append(span)
        waker.wake()

    failing = False
    try:
        with tracing.exporting(config.tracing_sampling_rate_per_million / 1e6, finished):
            while await waker.wait():
                await asyncio.sleep(GATHER_SECONDS)
                while queue:
                    spans = [_span(queue.popleft()) for _ in range(min(len(queue), BATCH))]
                    batch = {"resource": resource, "scope_spans": [{"scope": {"name": "kubelet-rs"}, "spans": spans}]}
                    try:
                        await channel.call_raw(METHOD, codec.encode("otlp.Export", {"resource_spans": [batch]}), 10)
                    except RpcError as error:
                        if not failing:
                            log.warning("Cannot export spans", endpoint=config.tracing_endpoint, err=error)
                        failing = True
                    else:
                        failing = False
    finally:
        await channel.close()
