"""PEM files as Go reads them, and the little that the agent needs to know of its own certificates."""

import base64
import contextlib
import ipaddress
import itertools
import re
import ssl
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import NamedTuple

_BLOCK = re.compile(rb"-----BEGIN ([A-Z0-9 ]+)-----([^-]*)-----END \1-----")
_VERSION, _EXTENSIONS, _UTC_TIME, _DNS_NAME, _IP_ADDRESS = 0xA0, 0xA3, 0x17, 0x82, 0x87
_ALTERNATIVE_NAMES, _COMMON_NAME, _ORGANIZATION = b"\x55\x1d\x11", b"\x55\x04\x03", b"\x55\x04\x0a"


class Certificate(NamedTuple):
    not_before: float
    not_after: float
    names: frozenset[str]
    """Its DNS names and IP addresses."""
    user: str = ""
    groups: frozenset[str] = frozenset()
    """These two are its subject's common name and organizations."""


def blocks(text: bytes, kind: bytes) -> list[bytes]:
    """The content of each block whose label ends in `kind`. Raises ValueError."""
    return [base64.b64decode(body) for label, body in _BLOCK.findall(text) if label.endswith(kind)]


def tidy(text: bytes, kind: bytes) -> bytes:
    """Only those blocks, as OpenSSL wants them, whatever an editor has done to the file."""
    return b"".join(
        b"-----BEGIN %s-----\n%s-----END %s-----\n" % (label, base64.encodebytes(base64.b64decode(body)), label)
        for label, body in _BLOCK.findall(text)
        if label.endswith(kind)
    )


def encode_certificates(certificates: Iterable[bytes]) -> bytes:
    return "".join(map(ssl.DER_cert_to_PEM_cert, certificates)).encode()


def _elements(der: bytes) -> list[tuple[int, bytes]]:
    """The tag and content of each element in a row."""
    found, at = [], 0
    while at < len(der):
        tag, size = der[at], der[at + 1]
        at += 2
        if size & 0x80:
            size, at = int.from_bytes(der[at : at + (size & 0x7F)]), at + (size & 0x7F)
        if at + size > len(der):
            raise IndexError
        found.append((tag, der[at : at + size]))
        at += size
    return found


def _time(tag: int, content: bytes) -> float:
    text = content.decode()
    if tag == _UTC_TIME:
        text = ("19" if text >= "50" else "20") + text
    return datetime.strptime(text, "%Y%m%d%H%M%SZ").replace(tzinfo=UTC).timestamp()


def _names(extensions: bytes) -> frozenset[str]:
    for _, extension in _elements(_elements(extensions)[0][1]):
        (_, identifier), *_, (_, value) = _elements(extension)
        if identifier == _ALTERNATIVE_NAMES:
            return frozenset(
                name.decode() if tag == _DNS_NAME else str(ipaddress.ip_address(name))
                for tag, name in _elements(_elements(value)[0][1])
                if tag in (_DNS_NAME, _IP_ADDRESS)
            )
    return frozenset()


def _fields(der: bytes) -> list[tuple[int, bytes]]:
    """From a certificate's serial number on."""
    signed = _elements(_elements(der)[0][1])[0][1]
    return [field for field in _elements(signed) if field[0] != _VERSION]


def _attributes(name: bytes) -> list[tuple[bytes, bytes]]:
    """The identifier and the value of each."""
    attributes = [_elements(attribute) for _, group in _elements(name) for _, attribute in _elements(group)]
    return [(each[0][1], each[1][1]) for each in attributes]


def _subject(der: bytes) -> tuple[bytes, ...]:
    """Its words, so that names which OpenSSL takes for one are equal."""
    return tuple(sorted(word for _, value in _attributes(_fields(der)[4][1]) for word in value.lower().split()))


def roots_of_distinct_names(bundle: bytes) -> list[list[bytes]]:
    """A bundle's certificates in DER, in as few groups as keep those of one name apart. Raises ValueError.

    OpenSSL tries only the first authority of a name, where Go tries all, as a rotation needs. So each group is tried in
    turn. As in Go, a damaged certificate is passed over.
    """
    by_name: dict[tuple[bytes, ...], list[bytes]] = {}
    for body in dict.fromkeys(body for label, body in _BLOCK.findall(bundle) if label == b"CERTIFICATE"):
        with contextlib.suppress(IndexError, ValueError):
            der = base64.b64decode(body)
            by_name.setdefault(_subject(der), []).append(der)
    if not by_name:
        raise ValueError("there is no PEM certificate in it")
    return [list(filter(None, group)) for group in itertools.zip_longest(*by_name.values())]


def first_certificate(text: bytes) -> Certificate:
    """Raises ValueError."""
    return _certificate(next(iter(blocks(text, b"CERTIFICATE")), b""))


def first_expiry(chain: bytes) -> float:
    """Raises ValueError."""
    return min(_certificate(der).not_after for der in blocks(chain, b"CERTIFICATE"))


def _certificate(der: bytes) -> Certificate:
    try:
        fields = _fields(der)
        start, end = _elements(fields[3][1])
        names = next((_names(content) for tag, content in fields if tag == _EXTENSIONS), frozenset())
        subject = [(kind, value.decode(errors="replace")) for kind, value in _attributes(fields[4][1])]
        groups = frozenset(value for kind, value in subject if kind == _ORGANIZATION)
        return Certificate(_time(*start), _time(*end), names, dict(subject).get(_COMMON_NAME, ""), groups)
    except (IndexError, ValueError):
        raise ValueError("there is no readable PEM certificate in it") from None
