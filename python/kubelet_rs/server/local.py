"""A socket through which root on this node asks the agent questions, with no API server to vouch for it.

A request is one line of JSON, `{"path": ..., "query": {...}}`. The reply is one JSON value, null for "not found".
"""

import asyncio
import contextlib
import os
import socket
import struct
from collections.abc import Awaitable, Callable, Mapping

import orjson

Handler = Callable[[Mapping[str, str]], Awaitable[object | None]]

_CREDENTIALS = struct.Struct("iII")
_SECONDS, _LONGEST_REQUEST = 30, 4096


async def serve_locally(path: str, handlers: Mapping[str, Handler]) -> None:
    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        peer = writer.get_extra_info("socket").getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        with contextlib.closing(writer), contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            if _CREDENTIALS.unpack(peer)[1] == os.geteuid():
                async with asyncio.timeout(_SECONDS):
                    request = orjson.loads(await reader.readline())
                    writer.write(orjson.dumps(await handlers[request["path"]](request["query"])))
                    await writer.drain()

    # Through the folder's descriptor, since a socket's address is limited to about a hundred bytes.
    folder, name = os.open(os.path.dirname(path), os.O_PATH), os.path.basename(path)
    listener = socket.socket(socket.AF_UNIX)
    try:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)
        listener.bind(f"/proc/self/fd/{folder}/{name}")
    finally:
        os.close(folder)
    os.chmod(path, 0o600)  # before anyone can connect
    async with await asyncio.start_unix_server(answer, sock=listener, limit=_LONGEST_REQUEST):
        await asyncio.Future()
