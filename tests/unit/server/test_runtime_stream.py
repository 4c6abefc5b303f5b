"""The connection to the runtime's streaming server, on the agent's own event loop."""

import asyncio
import random
import socket

import uvloop

from kubelet_rs.server.runtime_stream import RuntimeStream
from kubelet_rs.server.splice import RuntimeEnd


def test_output_that_was_not_yet_read_survives_a_reset_that_a_write_finds():
    output = random.Random(1).randbytes(48 << 10)

    async def story():
        with socket.create_server(("127.0.0.1", 0)) as port:
            loop = asyncio.get_running_loop()
            transport, stream = await loop.create_connection(RuntimeStream, *port.getsockname())
            runtime, _ = port.accept()
        stream.write(b"input that the command never reads")
        runtime.sendall(output[: 32 << 10])
        while transport.is_reading():
            await asyncio.sleep(0.001)
        runtime.sendall(output[32 << 10 :])
        runtime.close()
        while not transport.is_closing():
            stream.write(b"more input")
            await asyncio.sleep(0.001)
        await stream.drain()
        return b"".join([data async for data in pieces(stream)])

    async def pieces(stream):
        while data := await stream.read():
            yield data

    assert uvloop.run(asyncio.wait_for(story(), 30)) == output


def test_so_does_that_of_a_spliced_stream_whose_client_is_slow():
    async def story():
        with socket.create_server(("127.0.0.1", 0)) as port:
            transport, end = await asyncio.get_running_loop().create_connection(RuntimeEnd, *port.getsockname())
            runtime, _ = port.accept()
        end.reply.cancel()
        transport.pause_reading()
        transport.write(b"input that the command never reads")
        runtime.sendall(b"output and status")
        runtime.close()
        while not end.lost.done():
            if not transport.is_closing():
                transport.write(b"more input")
            await asyncio.sleep(0.001)
        return end.received

    assert uvloop.run(asyncio.wait_for(story(), 30)) == b"output and status"
