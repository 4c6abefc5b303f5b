"""TLS contexts from PEM text. They are built bare: Python's defaults refuse some older clusters' authorities.

These calls may block, and raise ValueError.
"""

import os
import ssl

from kubelet_rs.certs import pem
from kubelet_rs.config.ciphers import openssl_ciphers
from kubelet_rs.config.settings import Config

_VERSIONS = {
    "VersionTLS10": ssl.TLSVersion.TLSv1,
    "VersionTLS11": ssl.TLSVersion.TLSv1_1,
    "VersionTLS13": ssl.TLSVersion.TLSv1_3,
}


def make_pair(certificates: bytes, key: bytes) -> bytes:
    """A chain and its key as one text, checked to belong together."""
    pem.first_certificate(certificates)
    if not (key := pem.tidy(key, b"PRIVATE KEY")):
        raise ValueError("there is no unencrypted PEM private key")
    pair = pem.tidy(certificates, b"CERTIFICATE") + key
    _present(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), pair)
    return pair


def _file_in_memory() -> int:
    """A Python that was built against an old C library, as conda-forge's is, has no memfd_create."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create("key")
    return os.open("/dev/shm", os.O_TMPFILE | os.O_RDWR | os.O_EXCL, 0o600)


def _present(context: ssl.SSLContext, pair: bytes) -> None:
    # The ssl module takes keys only from files; this one is never on a disk.
    with open(_file_in_memory(), "wb", buffering=0) as file:
        file.write(pair)
        try:
            context.load_cert_chain(f"/proc/self/fd/{file.fileno()}", password="")
        except ssl.SSLError as error:
            raise ValueError(f"the certificate and the key cannot be used together: {error.reason or error}") from None


def _trust(context: ssl.SSLContext, authorities: bytes) -> None:
    if not (found := pem.blocks(authorities, b"CERTIFICATE")):
        raise ValueError("there is no PEM certificate in it")
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # as in Go, any certificate in the file is a root
    try:
        context.load_verify_locations(cadata=b"".join(found))
    except ssl.SSLError as error:
        raise ValueError(f"a certificate is unreadable: {error.reason or error}") from None


def client_context(authorities: bytes | None, pair: bytes, *, insecure: bool = False) -> ssl.SSLContext:
    """With no `authorities`, the machine's are trusted."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.set_alpn_protocols(["h2", "http/1.1"])
    context.hostname_checks_common_name = False
    if insecure:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    elif authorities is None:
        context.set_default_verify_paths()
    else:
        _trust(context, authorities)
    if pair:
        _present(context, pair)
    return context


def server_context(config: Config, pair: bytes, client_authorities: bytes | None) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.set_alpn_protocols(["http/1.1"])
    context.minimum_version = _VERSIONS.get(config.tls_min_version, ssl.TLSVersion.TLSv1_2)
    # A ticket would let a client in after its authority was removed.
    context.options |= ssl.OP_NO_TICKET | ssl.OP_NO_RENEGOTIATION
    context.num_tickets = 0
    if ciphers := openssl_ciphers(config.tls_cipher_suites):
        old = context.minimum_version < ssl.TLSVersion.TLSv1_2
        try:
            context.set_ciphers(ciphers + ":@SECLEVEL=0" * old)
        except ssl.SSLError:
            raise ValueError("this machine's OpenSSL has none of tlsCipherSuites") from None
    else:  # only suites of TLS 1.3 are listed
        context.minimum_version = ssl.TLSVersion.TLSv1_3
    if client_authorities is not None:
        context.verify_mode = ssl.CERT_OPTIONAL
        _trust(context, client_authorities)
    if pair:
        _present(context, pair)
    return context
