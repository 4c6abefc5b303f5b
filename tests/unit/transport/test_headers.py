import contextlib
import random

import hpack
import pytest

from kubelet_rs.transport.headers import ReplyDecoder, encode_request


@pytest.mark.parametrize("size", [0, 1, 126, 127, 128, 254, 255, 256, 16510, 16511, 40000])
def test_a_request_reads_back_through_the_hpack_library(size):
    block = encode_request("PATCH", "api:6443", "/" + "p" * size, (("authorization", "t" * size),))
    assert hpack.Decoder(1 << 20).decode(block) == [
        (":method", "PATCH"),
        (":scheme", "https"),
        (":authority", "api:6443"),
        (":path", "/" + "p" * size),
        ("authorization", "t" * size),
    ]


@pytest.mark.parametrize("seed", range(5))
def test_replies_are_read_right_while_the_servers_table_churns(seed):
    chance, encoder, decoder = random.Random(seed), hpack.Encoder(), ReplyDecoder()
    for _ in range(400):
        if chance.random() < 0.03:
            encoder.header_table_size = chance.choice([0, 100, 4096])
        status, wait = chance.choice([200, 201, 403, 404, 409, 429]), chance.choice(["", "1", "7"])
        fields = [(":status", str(status))] + [("retry-after", wait)] * bool(wait)
        for _ in range(chance.randrange(8)):
            value = chance.randbytes(chance.choice([0, 1, 18, 200])).hex()
            fields.append((chance.choice(["audit-id", "date", "x"]), value, chance.random() < 0.2))
        wanted = {b"retry-after": wait.encode()} if wait else {}
        assert decoder.decode(encoder.encode(fields, huffman=chance.random() < 0.7)) == (status, wanted)


def test_noise_is_a_value_error_at_worst():
    chance, refused = random.Random(1), 3000
    for _ in range(3000):
        with contextlib.suppress(ValueError):
            ReplyDecoder().decode(chance.randbytes(chance.randrange(12)))
            refused -= 1
    assert 0 < refused < 3000
