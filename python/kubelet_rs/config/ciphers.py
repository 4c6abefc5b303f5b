"""Cipher suites: from the IANA names that settings use to OpenSSL's."""

import re

_TLS13 = ("TLS_AES_128_GCM_SHA256", "TLS_AES_256_GCM_SHA384", "TLS_CHACHA20_POLY1305_SHA256")
_BULK = {
    "AES_128_CBC_SHA": "AES128-SHA",
    "AES_256_CBC_SHA": "AES256-SHA",
    "AES_128_CBC_SHA256": "AES128-SHA256",
    "AES_128_GCM_SHA256": "AES128-GCM-SHA256",
    "AES_256_GCM_SHA384": "AES256-GCM-SHA384",
    "CHACHA20_POLY1305": "CHACHA20-POLY1305",
    "CHACHA20_POLY1305_SHA256": "CHACHA20-POLY1305",
    "3DES_EDE_CBC_SHA": "DES-CBC3-SHA",
    "RC4_128_SHA": "RC4-SHA",
}
DEFAULT = "ECDHE+AESGCM:ECDHE+CHACHA20:ECDHE+AES+SHA1"


def openssl_ciphers(names: tuple[str, ...]) -> str:
    """The cipher list for TLS 1.2 and older. As in Go, the suites of TLS 1.3 are accepted but cannot be chosen."""
    suites = []
    for name in names:
        if name not in _TLS13:
            match = re.fullmatch(r"TLS_(?:(ECDHE_ECDSA_|ECDHE_RSA_)|RSA_)WITH_(\w+)", name)
            if not match or match[2] not in _BULK:
                raise ValueError(f'"{name}" is not a known cipher suite')
            suites.append((match[1] or "").replace("_", "-") + _BULK[match[2]])
    return ":".join(suites) if names else DEFAULT
