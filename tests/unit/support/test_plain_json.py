"""The stand-in for orjson gives the same bytes, since checksums and static pods' identities are made from them."""

import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kubelet_rs.support import plain_json

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.text(),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(), inner, max_size=4),
    max_leaves=12,
)


@settings(derandomize=True, deadline=None)
@given(VALUES)
def test_both_write_and_read_alike(value):
    assert plain_json.dumps(value) == orjson.dumps(value)
    assert plain_json.dumps(value, sort_keys=True) == orjson.dumps(value, option=orjson.OPT_SORT_KEYS)
    assert plain_json.loads(orjson.dumps(value)) == value


@pytest.mark.parametrize("loads", [orjson.loads, plain_json.loads])
def test_both_refuse_alike(loads):
    for data in (b"", b"NaN", b'"\\ud800"', b'"\xff"', "1".encode("utf-16"), b"[" * 1_000_000, b"\xef\xbb\xbf1"):
        with pytest.raises(ValueError):
            loads(data)
    assert loads(b'"\\ud83d\\ude00"') == "😀"
