"""aiohttp's server side, imported without the cost of its client side.

On import, aiohttp's client parses the system's bundle of authorities twice, which holds 10 MiB for good. OpenSSL's
own variable points it at an empty bundle meanwhile. Contexts that are made later are not affected.
`aiohttp.web` would also load its applications, routers and runners, which are not used.
"""

import os

_bundle = os.environ.get("SSL_CERT_FILE")
os.environ["SSL_CERT_FILE"] = os.devnull
try:
    from aiohttp.web_request import BaseRequest
    from aiohttp.web_response import StreamResponse
    from aiohttp.web_server import Server
    from aiohttp.web_ws import WebSocketResponse
finally:
    if _bundle is None:
        del os.environ["SSL_CERT_FILE"]
    else:
        os.environ["SSL_CERT_FILE"] = _bundle

__all__ = ["BaseRequest", "Server", "StreamResponse", "WebSocketResponse"]
