"""TLS on pyOpenSSL, for the HTTPS port and for probes.

Python's ssl module ends a handshake in which it does not trust the client. A kubelet must let it finish, and judge the
certificate at each request. That module also has the system's OpenSSL, whose handshakes in 3.0 cost four times as much.
"""

import asyncio
import contextlib
from collections.abc import Iterable
from typing import Any, cast

from cryptography.hazmat.bindings.openssl.binding import Binding
from OpenSSL import SSL

from kubelet_rs.support.logging import get_logger

log = get_logger(__name__)

_RECORD, _BATCH = 16 << 10, 256 << 10
_LINGER = 10.0
_NOT_TLS = b"HTTP/1.0 400 Bad Request\r\n\r\nClient sent an HTTP request to an HTTPS server.\n"


class TlsError(OSError):
    """The peer does not speak TLS, or no TLS that we do."""


def set_key_exchanges(context: SSL.Context, names: Iterable[str]) -> bool:
    """False, with nothing changed, if OpenSSL lacks one. pyOpenSSL has no method for this."""
    library = Binding().lib
    is_set = bool(library.SSL_CTX_set1_curves_list(context._context, ":".join(names).encode()))
    library.ERR_clear_error()
    return is_set


def _reason(error: SSL.Error) -> str:
    causes = error.args[0] if error.args and isinstance(error.args[0], list) else ()
    return ", ".join(cause[-1] for cause in causes) or str(error)


class TlsLayer(asyncio.Protocol, asyncio.Transport):
    """The protocol of a socket's transport, and from the end of the handshake the transport of `inner`.

    It holds no data back, so flow control passes straight through. `inner` always hears of the connection's loss.
    With a `server_name`, which is empty for an address, it is the client's side.
    """

    def __init__(self, context: SSL.Context, inner: asyncio.Protocol, server_name: str | None = None) -> None:
        super().__init__()
        self._tls, self._inner, self._established = SSL.Connection(context), inner, False
        self._is_client = server_name is not None
        (self._tls.set_connect_state if self._is_client else self._tls.set_accept_state)()
        if server_name:
            self._tls.set_tlsext_host_name(server_name.encode())
        self._error: TlsError | None = None
        self._lingering: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._socket = cast(asyncio.Transport, transport)
        if self._is_client:
            with contextlib.suppress(SSL.WantReadError):
                self._tls.do_handshake()
            self._flush()

    def data_received(self, data: bytes) -> None:
        self._tls.bio_write(data)
        records, ended, was_established = [], False, self._established
        try:
            if not self._established:
                self._tls.do_handshake()
                self._established = True
                self._inner.connection_made(self)
            while True:
                records.append(self._tls.recv(_RECORD))
        except SSL.WantReadError:
            pass
        except SSL.ZeroReturnError:
            ended = True
        except SSL.Error as error:
            log.v(2, "TLS failed", source=self._socket.get_extra_info("peername"), err=error)
            ended, self._error = True, TlsError(f"tls: {_reason(error)}")
            if not self._established and data.startswith((b"GET ", b"HEAD ", b"POST ", b"PUT ", b"OPTIONS ")):
                self._socket.write(_NOT_TLS)
                self._socket.close()
        if ended or not (records and was_established):  # mere data calls for no answer
            self._flush()
        if records and not self._lingering:
            self._inner.data_received(b"".join(records))
        if ended:
            self.close()
            self._socket.close()

    def _flush(self) -> None:
        while not self._socket.is_closing():
            try:
                data = self._tls.bio_read(_BATCH)
            except SSL.WantReadError:
                return
            self._socket.write(data)
            if len(data) < _BATCH:
                return

    def pause_writing(self) -> None:
        if self._established:
            self._inner.pause_writing()

    def resume_writing(self) -> None:
        if self._established:
            self._inner.resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        if self._lingering:
            self._lingering.cancel()
        self._inner.connection_lost(self._error if self._is_client and self._error else exc)
        del self._tls, self._inner  # OpenSSL's buffers should not wait for a garbage collection

    def write(self, data: bytes | bytearray | memoryview) -> None:
        if data and not self.is_closing():
            self._tls.sendall(data)
            self._flush()

    def close(self) -> None:
        """The client gets time to answer in kind: closing while it still sends would reset the connection."""
        if not self.is_closing():
            with contextlib.suppress(SSL.Error):
                self._tls.shutdown()
            self._flush()
            self.resume_reading()
            self._lingering = asyncio.get_running_loop().call_later(_LINGER, self._socket.close)

    def abort(self) -> None:
        self._socket.abort()

    def is_closing(self) -> bool:
        return bool(self._lingering) or self._socket.is_closing()

    def pause_reading(self) -> None:
        if not self.is_closing():
            self._socket.pause_reading()

    def resume_reading(self) -> None:
        if not self._socket.is_closing():
            self._socket.resume_reading()

    def get_write_buffer_size(self) -> int:
        return self._socket.get_write_buffer_size()

    def get_extra_info(self, name: str, default: Any = None) -> Any:
        """`peer_chain` is what the client presented, its own certificate first. Nothing has checked them."""
        if name == "alpn":
            return self._tls.get_alpn_proto_negotiated()
        if name != "peer_chain":
            return self._socket.get_extra_info(name, default)
        own = self._tls.get_peer_certificate()
        return [own, *(self._tls.get_peer_cert_chain() or ())] if own else []
