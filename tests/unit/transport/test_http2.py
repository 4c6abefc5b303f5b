import asyncio
import gc
import os
import random
import weakref

import h2.config
import h2.connection
import pytest

from harness.fake_api import answer, at, collect, discard, until
from kubelet_rs.apiserver.client import ApiError
from kubelet_rs.transport import http2
from kubelet_rs.transport.exchange import Request, TransportError


def echo(request):
    request.reply(request.data or answer())


async def test_bodies_and_headers_larger_than_frames_and_windows_arrive_whole(api):
    api.handle = echo
    client, body = api.connect(token="t" * 40000), answer(data=os.urandom(300_000).hex())
    assert await asyncio.gather(*(client.post(at("big"), body) for _ in range(3))) == [body] * 3
    assert api.requests[0].headers["authorization"] == "Bearer " + "t" * 40000


async def test_our_windows_are_topped_up(api, monkeypatch):
    monkeypatch.setattr(http2, "WINDOW", 100_000)
    received = []
    task = asyncio.create_task(api.connect().stream(at("watch"), collect(received), timeout=20))
    request = await api.next()
    for _ in range(40):
        await until(lambda: request.peer.link.local_flow_control_window(request.number) >= 16000)
        request.write(b"x" * 16000)
    request.write(end=True)
    await task
    assert len(b"".join(received)) == 640_000


async def test_watches_that_fill_a_connection_do_not_hold_up_a_request(api, spawn):
    api.most_streams, api.handle = 10, lambda request: request.path == at("lease").url() and request.reply(answer(ok=1))
    client = api.connect()
    await client.get(at("lease"))
    for _ in range(10):
        spawn(client.stream(at("watch"), discard, timeout=60))
    await until(lambda: len(api.requests) == 11)
    assert await client.get(at("lease")) == answer(ok=1)
    assert len(api.peers) == 2


async def test_a_thousand_watches_share_a_few_connections(api, spawn):
    client = api.connect()
    for _ in range(1000):
        spawn(client.stream(at("watch"), discard, timeout=60))
    await until(lambda: len(api.requests) == 1000)
    assert len(api.peers) <= 11


async def test_a_quiet_connection_is_pinged_and_a_dead_one_is_given_up(api, monkeypatch):
    assert sum(http2.HealthCheck.from_environment()) < 45
    monkeypatch.setattr(http2.HealthCheck, "from_environment", lambda: http2.HealthCheck(0.02, 0.3))
    watch = asyncio.create_task(api.connect().stream(at("watch"), discard, timeout=60))
    peer = (await api.next()).peer
    await until(lambda: peer.pings >= 2)
    assert not watch.done()
    peer.frozen = True
    with pytest.raises(ApiError, match="does not answer pings"):
        await watch


async def test_a_request_that_times_out_is_reset_and_the_connection_is_tested(api):
    api.handle = lambda request: request.path == at("quick").url() and echo(request)
    client = api.connect()
    await client.get(at("quick"))
    await asyncio.sleep(0.05)
    with pytest.raises(ApiError, match="no reply") as caught:
        await client.get(at("slow"), timeout=0.05)
    assert caught.value.status == 0
    await until(lambda: len(api.requests) == 2 and not api.requests[1].open and api.peers[0].pings)


async def test_an_idle_connection_is_closed(api, monkeypatch):
    monkeypatch.setattr(http2.HealthCheck, "from_environment", lambda: http2.HealthCheck(0.05))
    api.handle = echo
    await api.connect().get(at("x"))
    await until(lambda: api.peers[0].closed)


async def test_a_connection_that_has_closed_is_freed_though_no_other_is_opened(api, spawn, monkeypatch):
    alive, made = weakref.WeakSet(), http2.Http2Connection.connection_made
    monkeypatch.setattr(http2.Http2Connection, "connection_made", lambda me, wire: (alive.add(me), made(me, wire)))
    api.handle = lambda request: request.path == at("lease").url() and echo(request)
    client = api.connect()
    await client.get(at("lease"))
    held = [spawn(client.get(at("held"), urgent=True)) for _ in range(300)]
    await until(lambda: len(api.requests) == 301)
    for request in api.requests[1:]:
        echo(request)
    await asyncio.gather(*held)
    assert len(alive) == 3
    for peer in api.peers[1:]:
        peer.transport.abort()
    await until(lambda: sum(each.closed for each in alive) == 2)
    await client.get(at("lease"), urgent=True)
    gc.collect()
    assert (len(alive), len(api.peers)) == (1, 3)


@pytest.mark.parametrize("how", ["refused", "goaway"])
async def test_a_request_that_the_server_did_not_take_is_sent_again(api, how):
    task = asyncio.create_task(api.connect().post(at("once"), answer(a=1)))
    first = await api.next()
    if how == "refused":
        first.peer.link.reset_stream(first.number, 7)
    else:
        first.peer.link.close_connection(last_stream_id=0)
    first.peer.flush()
    echo(await api.next())
    assert await task == answer(a=1)


async def test_a_request_that_may_have_been_acted_on_is_not_sent_again(api):
    task = asyncio.create_task(api.connect().post(at("once"), {}))
    (await api.next()).peer.transport.abort()
    with pytest.raises(ApiError):
        await task
    assert len(api.requests) == 1


async def test_a_failing_sink_ends_only_its_own_request(api):
    client = api.connect()
    watch = asyncio.create_task(client.stream(at("watch"), lambda data: 1 / 0, timeout=20))
    (await api.next()).write(b"x")
    with pytest.raises(ZeroDivisionError):
        await watch
    api.handle = echo
    assert (await client.get(at("x")), len(api.peers)) == (answer(), 1)


async def test_renewing_breaks_off_watches_and_lets_requests_end(api):
    client = api.connect()
    watch, call = (
        asyncio.create_task(client.stream(at("w"), discard, timeout=20)),
        asyncio.create_task(client.get(at("get"))),
    )
    request = await api.next(lambda each: each.path == at("get").url())
    api.identities[0].pool.renew()
    with pytest.raises(ApiError, match="replaced"):
        await watch
    request.reply(answer(late=True))
    assert await call == answer(late=True)
    await until(lambda: request.peer.closed)


class Wire:
    data = b""

    def write(self, data):
        self.data += data

    def is_closing(self):
        return False

    def abort(self):
        pass


def begin():
    connection, wire = http2.Http2Connection("api", http2.HealthCheck()), Wire()
    connection.connection_made(wire)
    return connection, wire, connection.send(Request("GET", "/"))


def full_reply():
    server = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False))
    server.initiate_connection()
    server.receive_data(begin()[1].data)
    server.send_headers(1, [(":status", "100")])
    server.send_headers(1, [(":status", "429"), ("long", "~" * 1200), ("retry-after", "3")])
    server.ping(b"12345678")
    server.send_data(1, b"padded ", pad_length=9)
    server.send_data(1, b"body")
    server.send_headers(1, [("trailer", "yes")], end_stream=True)
    return server.data_to_send()


async def test_a_reply_reads_the_same_however_it_is_split():
    reply = full_reply()
    for size in (*range(1, 20), 16384, len(reply)):
        connection, wire, exchange = begin()
        for index in range(0, len(reply), size):
            connection.data_received(reply[index : index + size])
        assert (exchange.status, exchange.headers[b"retry-after"], await exchange.read()) == (429, b"3", b"padded body")
        assert b"12345678" in wire.data


async def test_a_damaged_reply_never_raises_out_of_the_connection():
    reply, chance, failures = full_reply(), random.Random(2), 0
    for _ in range(200):
        damaged = bytearray(reply)
        damaged[chance.choice([*range(100), *range(-100, 0)])] = chance.randrange(256)
        connection, _, exchange = begin()
        connection.data_received(bytes(damaged))
        connection.connection_lost(None)
        try:
            while await exchange.read():
                pass
        except TransportError:
            failures += 1
    assert 0 < failures < 200


async def test_a_server_that_says_goodbye_still_gets_to_answer():
    connection, _, reply = begin()
    goaway = bytes([0, 0, 8, 7, 0, 0, 0, 0, 0]) + (1).to_bytes(4) + bytes(4)
    connection.data_received(goaway)
    assert not connection.has_room()
    connection.data_received(full_reply())
    assert (await reply.read(), await reply.read(), connection.closed) == (b"padded body", b"", True)


async def test_a_watch_that_is_not_read_holds_up_only_its_own_stream(api, spawn, monkeypatch):
    monkeypatch.setattr(http2, "WINDOW", 100_000)
    client = api.connect()
    spawn(client.stream(at("watch"), lambda data: asyncio.Future(), timeout=60))
    watch, sent = await api.next(), 0
    api.handle = echo
    for _ in range(10):
        watch.write(bytes(size := watch.peer.link.local_flow_control_window(watch.number)))
        sent += size
        await client.get(at("lease"))
    assert 100_000 <= sent <= 200_000


@pytest.mark.parametrize(("idle", "ping", "wanted"), [("2", "3", (2, 3)), ("0", "", (0, 15)), ("soon", "-1", (25, 15))])
def test_the_health_check_follows_its_variables(monkeypatch, idle, ping, wanted):
    monkeypatch.setenv("HTTP2_READ_IDLE_TIMEOUT_SECONDS", idle)
    monkeypatch.setenv("HTTP2_PING_TIMEOUT_SECONDS", ping)
    assert http2.HealthCheck.from_environment() == wanted
