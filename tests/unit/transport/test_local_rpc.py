import asyncio
import contextlib
import os
import random
import socket
import time

import grpc.aio
import h2.config
import h2.connection
import h2.events
import pytest
from cycles import no_cycles
from fake_api import until

from kubelet_rs.transport import http2
from kubelet_rs.transport.exchange import Exchange
from kubelet_rs.transport.local_rpc import LocalChannel, Messages, cheapest_channel
from kubelet_rs.transport.rpc import MAX_MESSAGE, RpcError

CALL, STREAM = "/test.Service/Call", "/test.Service/Stream"
HEAD, OK = [(":status", "200"), ("content-type", "application/grpc")], [("grpc-status", "0")]


def framed(message):
    return len(message).to_bytes(5) + message


async def echo(request, context):
    return request


@pytest.fixture
def path(tmp_path_factory):
    return str(tmp_path_factory.mktemp("rpc") / "s")


@pytest.fixture
async def channel(path):
    channel = LocalChannel(path)
    yield channel
    channel._pool.close()


@contextlib.asynccontextmanager
async def grpcio(path, call=echo, stream=None):
    server = grpc.aio.server(options=[("grpc.max_receive_message_length", -1)])
    handlers = {
        "Call": grpc.unary_unary_rpc_method_handler(call),
        "Stream": grpc.unary_stream_rpc_method_handler(stream),
    }
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("test.Service", handlers)])
    server.add_insecure_port(path if ":" in path else f"unix://{path}")
    await server.start()
    try:
        yield server
    finally:
        await server.stop(None)


@contextlib.asynccontextmanager
async def scripted(path, answer):
    """A server that may break gRPC's rules. Yields the events that it has seen."""
    seen = []

    class Peer(asyncio.Protocol):
        def connection_made(self, transport):
            self.transport = transport
            self.link = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False))
            self.link.initiate_connection()

        def data_received(self, data):
            for event in self.link.receive_data(data):
                seen.append(event)
                if isinstance(event, h2.events.StreamEnded):
                    answer(self, event.stream_id)
            self.transport.write(self.link.data_to_send())

    server = await asyncio.get_running_loop().create_unix_server(Peer, path)
    try:
        yield seen
    finally:
        server.close()


async def failure(call):
    try:
        await call
    except RpcError as error:
        return error.code, error.details
    pytest.fail("the call succeeded")


@pytest.mark.parametrize("size", [0, 1, 16379, 16380, 70_000, MAX_MESSAGE])
async def test_a_message_arrives_whole_both_ways(path, channel, size):
    async with grpcio(path):
        assert await channel.call_raw(CALL, data := os.urandom(size), 30) == data


async def test_a_reply_over_the_limit_fails_only_its_own_call(path, channel):
    async with grpcio(path):
        large = failure(channel.call_raw(CALL, bytes(MAX_MESSAGE + 1), 30))
        (code, _), small = await asyncio.gather(large, channel.call_raw(CALL, b"small", 30))
        assert (code, small) == ("RESOURCE_EXHAUSTED", b"small")


async def test_calls_that_wait_share_one_connection_and_get_their_own_replies(path, channel):
    everyone = asyncio.Barrier(400)

    async def together(request, context):
        await everyone.wait()
        return request

    requests = [b"%d" % number * number for number in range(400)]
    async with grpcio(path, together):
        assert await asyncio.gather(*(channel.call_raw(CALL, each, 30) for each in requests)) == requests
        assert len(channel._pool._connections) == 1


@pytest.mark.parametrize("code", [each for each in grpc.StatusCode if each is not grpc.StatusCode.OK], ids=str)
async def test_a_failure_has_the_servers_code_and_words(path, channel, code):
    words = 'no "ü" at 100%25 a+b\n' * (1 + 20 * (code.value[0] % 2))

    async def refuse(request, context):
        await context.abort(code, words)

    async with grpcio(path, refuse):
        for _ in range(3):  # later ones may come from the header table
            assert await failure(channel.call_raw(CALL, b"", 30)) == (code.name, words)


@pytest.mark.parametrize("seconds", [2.5, 120, 99_999.999, 100_000, 365 * 86400])
async def test_the_server_learns_the_deadline(path, channel, seconds):
    async def tell(request, context):
        return b"%f" % context.time_remaining()

    async with grpcio(path, tell):
        assert float(await channel.call_raw(CALL, b"", seconds)) == pytest.approx(seconds, rel=0.01, abs=2)


async def test_a_call_that_is_late_or_cancelled_is_broken_off(path, channel):
    async with scripted(path, lambda peer, number: None) as seen:

        def count(kind):
            return sum(isinstance(each, kind) for each in seen)

        call = asyncio.create_task(channel.call_raw(CALL, b"", 30))
        await until(lambda: count(h2.events.StreamEnded))
        call.cancel()
        assert (await failure(channel.call_raw(CALL, b"", 0.05)))[0] == "DEADLINE_EXCEEDED"
        await until(lambda: count(h2.events.StreamReset) == 2)


async def test_a_reset_after_the_deadline_is_the_deadline(path, channel, monkeypatch):
    clock = time.monotonic

    def reset(peer, number):
        monkeypatch.setattr(
            "kubelet_rs.transport.local_rpc.time", type("Later", (), {"monotonic": lambda: clock() + 31})
        )
        peer.link.reset_stream(number, 8)

    async with scripted(path, reset):
        assert (await failure(channel.call_raw(CALL, b"", 30)))[0] == "DEADLINE_EXCEEDED"


@pytest.mark.parametrize(
    ("head", "body", "end", "code"),
    [
        (HEAD, b"", OK, "INTERNAL"),
        (HEAD, framed(b"list")[:3], OK, "INTERNAL"),
        (HEAD, framed(b"list")[:5], OK, "INTERNAL"),
        (HEAD, framed(b"list")[:-1], OK, "INTERNAL"),
        (HEAD, framed(b"list") + b"\0", OK, "INTERNAL"),
        (HEAD, framed(b"list") * 2, OK, "INTERNAL"),
        (HEAD, b"\1" + framed(b"list")[1:], OK, "INTERNAL"),
        (HEAD, framed(b"list"), [("other", "field")], "INTERNAL"),
        (HEAD, framed(b"list"), [("grpc-status", "")], "INTERNAL"),
        (HEAD, framed(b"list"), [("grpc-status", "77")], "INTERNAL"),
        (HEAD, framed(b"list"), [("grpc-status", "10")], "ABORTED"),
        (HEAD, framed(b"list"), "no trailer", "INTERNAL"),
        (HEAD + OK, framed(b"list"), "no trailer", "INTERNAL"),
        (HEAD, framed(b"list"), "reset", "UNAVAILABLE"),
        (HEAD, framed(b"list"), "hang up", "UNAVAILABLE"),
        ([(":status", "404")], b"page not found", "no trailer", "INTERNAL"),
        ([(":status", "500")], framed(b"list"), OK, "INTERNAL"),
    ],
)
async def test_a_reply_that_is_not_whole_is_never_taken_or_asked_for_again(path, channel, head, body, end, code):
    def answer(peer, number):
        peer.link.send_headers(number, head)
        peer.link.send_data(number, body, end_stream=end == "no trailer")
        if end == "reset":
            peer.link.reset_stream(number, 0)
        elif end == "hang up":
            asyncio.get_running_loop().call_soon(peer.transport.close)
        elif end != "no trailer":
            peer.link.send_headers(number, end, end_stream=True)

    async with scripted(path, answer) as seen:
        assert (await failure(channel.call_raw(CALL, b"", 30)))[0] == code
        assert sum(isinstance(each, h2.events.RequestReceived) for each in seen) == 1


async def test_a_server_that_is_away_is_named_and_found_as_soon_as_it_is_back(path, channel):
    away = ("UNAVAILABLE", f"cannot connect to {path}: No such file or directory")
    for _ in range(2):
        assert await failure(channel.call_raw(CALL, b"", 30)) == away
        async with grpcio(path):
            assert await channel.call_raw(CALL, b"here", 30) == b"here"
        await until(lambda: all(each.closed for each in channel._pool._connections))


async def test_a_graceful_stop_lets_a_call_end(path, channel):
    arrived, stopping = asyncio.Event(), asyncio.Event()

    async def slow(request, context):
        arrived.set()
        await stopping.wait()
        return b"done"

    async with grpcio(path, slow) as server:
        call = asyncio.create_task(channel.call_raw(CALL, b"", 30))
        await arrived.wait()
        stop = asyncio.create_task(server.stop(30))
        await until(lambda: not channel._pool._connections[0].has_room())
        stopping.set()
        assert await call == b"done"
        await stop


async def test_a_quiet_stream_is_neither_pinged_nor_closed(path, channel, monkeypatch):
    monkeypatch.setattr(http2, "QUIET_BEFORE_PING", 0.01)
    monkeypatch.setattr(http2, "PING_TIMEOUT", 0.01)
    async with scripted(path, lambda peer, number: None) as seen:
        stream = asyncio.create_task(channel.follow(STREAM, b"", print))
        await failure(channel.call_raw(CALL, b"", 0.1))
        await failure(channel.call_raw(CALL, b"", 0.1))
        await until(lambda: sum(isinstance(each, h2.events.StreamReset) for each in seen) == 2)
        assert not stream.done()
        assert not any(isinstance(each, h2.events.PingReceived) for each in seen)
        stream.cancel()


async def test_calls_to_a_server_that_reads_nothing_do_not_pile_up(path, channel):
    with socket.socket(socket.AF_UNIX) as deaf:
        deaf.bind(path)
        deaf.listen()
        stream = asyncio.create_task(failure(channel.follow(STREAM, b"", print)))
        for _ in range(100):
            await failure(channel.call_raw("/" + "m" * 100_000, b"", 0.005))
            if stream.done():
                break
        assert stream.result() == ("UNAVAILABLE", "the server has stopped reading")


@pytest.mark.parametrize("form", ["{}", "unix://{}", "unix:{}", "unix-abstract:{}"])
async def test_every_form_of_endpoint_carries_calls_and_streams(path, form):
    async def count(request, context):
        for size in range(0, 50_000, 10_000):
            yield bytes(size)
        if request:
            await context.abort(grpc.StatusCode.ABORTED, "enough")

    channel, taken = cheapest_channel(form.format(path)), []
    assert isinstance(channel, LocalChannel) == (form in ("{}", "unix://{}"))
    async with grpcio(form.format(path), stream=count):
        assert await channel.call_raw(CALL, b"hello", 30) == b"hello"
        await channel.follow(STREAM, b"", taken.append)
        assert await failure(channel.follow(STREAM, b"fail", taken.append)) == ("ABORTED", "enough")
        assert taken == [bytes(size) for size in range(0, 50_000, 10_000)] * 2
        with pytest.raises(ZeroDivisionError):
            await channel.follow(STREAM, b"", lambda message: 1 / 0)
        assert await channel.call_raw(CALL, b"again", 30) == b"again"


async def test_failed_calls_leave_no_cycles(path, channel):
    answers = [
        lambda link, number: link.send_headers(number, [*HEAD, ("grpc-status", "5")], end_stream=True),
        lambda link, number: link.reset_stream(number),
        lambda link, number: (link.send_headers(number, HEAD), link.send_data(number, b"\1\0\0\0\0")),
        lambda link, number: None,
    ]
    async with no_cycles(Exchange, Messages, RpcError, TimeoutError):
        codes = [(await failure(channel.call_raw(CALL, b"", 30)))[0]]
        async with scripted(path, lambda peer, number: answers[number // 2](peer.link, number)):
            codes += [(await failure(channel.call_raw(CALL, b"", seconds)))[0] for seconds in (30, 30, 30, 0.02)]
    assert codes == ["UNAVAILABLE", "NOT_FOUND", "UNAVAILABLE", "INTERNAL", "DEADLINE_EXCEEDED"]


@pytest.mark.parametrize("seed", range(20))
def test_messages_read_the_same_however_they_are_split(seed):
    chance, taken = random.Random(seed), []
    sent = [chance.randbytes(chance.choice([0, 0, 1, 4, 5, 6, 300])) for _ in range(50)]
    body, messages, at = b"".join(map(framed, sent)), Messages(taken.append), 0
    while at < len(body):
        messages.feed(body[at : (at := at + chance.choice([0, 1, 2, 5, 7, 400]))])
        assert messages.cut_short == (len(body[:at]) != sum(5 + len(each) for each in taken))
    assert taken == sent
