import contextlib
import random

import pytest
from google.protobuf import message_factory
from google.protobuf.descriptor import FieldDescriptor as F

from harness.protobuf_reference import build_pool, is_map, message_class, table, to_dict
from kubelet_rs import _native
from kubelet_rs._native import Codec, WireError, decode, encode

MESSAGES = [
    f"{package}.{name}" for package, types in table().items() for name in types if isinstance(types[name], list)
]
RANGES = {
    F.TYPE_INT32: (-(2**31), 2**31 - 1),
    F.TYPE_INT64: (-(2**63), 2**63 - 1),
    F.TYPE_UINT32: (0, 2**32 - 1),
    F.TYPE_UINT64: (0, 2**64 - 1),
}
# What the plugin protocols use and the CRI does not.
PLUGIN = Codec("""package p
enum Mode OFF 5=ON
Leaf n:int32
Node next:Node
All count:int64? block:Leaf?access path:string?access leaves:{Leaf}
    900=weights:[double] modes:[Mode] blobs:{bytes} sizes:{uint64}
""")
ALL = message_factory.GetMessageClass(
    build_pool(
        {
            "p": {
                "Mode": {"OFF": 0, "ON": 5},
                "Leaf": ["1 n int32"],
                "All": [
                    "1 count int64 oneof _count",
                    "2 block Leaf oneof access",
                    "3 path string oneof access",
                    "4 leaves Leaf map",
                    "900 weights double repeated",
                    "901 modes Mode repeated",
                    "902 blobs bytes map",
                    "903 sizes uint64 map",
                ],
            }
        }
    ).FindMessageTypeByName("p.All")
)


def random_text(rng):
    return rng.choice(["", "a", "é☃𝄞", "x" * 127, "y" * 128, "\0"]) + rng.choice(["", str(rng.random())])


def random_single(rng, field):
    if field.type in RANGES:
        return rng.choice([0, 1, *RANGES[field.type], rng.randint(*RANGES[field.type])])
    return {
        F.TYPE_BOOL: lambda: rng.random() < 0.5,
        F.TYPE_DOUBLE: lambda: rng.choice([0.0, float("inf"), rng.uniform(-1e9, 1e9)]),
        F.TYPE_STRING: lambda: random_text(rng),
        F.TYPE_BYTES: lambda: rng.randbytes(rng.choice([0, 3, 200])),
        F.TYPE_ENUM: lambda: rng.choice([*field.enum_type.values_by_name, 99, -1]),
        F.TYPE_MESSAGE: lambda: random_value(rng, field.message_type),
    }[field.type]()


def random_value(rng, descriptor):
    value = {}
    for field in rng.sample(list(descriptor.fields), len(descriptor.fields)):
        rivals = field.containing_oneof.fields if field.containing_oneof else ()
        if rng.random() < 0.2 or any(rival.name in value for rival in rivals):
            continue
        if is_map(field):
            element = field.message_type.fields[1]
            value[field.name] = {random_text(rng): random_single(rng, element) for _ in range(rng.randrange(3))}
        elif field.is_repeated:
            value[field.name] = [random_single(rng, field) for _ in range(rng.randrange(3))]
        else:
            value[field.name] = random_single(rng, field)
    return value


def check_agreement(codec, reference, rounds):
    name = reference.DESCRIPTOR.full_name
    rng, previous = random.Random(name), b""
    for _ in range(rounds):
        value = random_value(rng, reference.DESCRIPTOR)
        expected = reference(**value)
        ours, theirs = codec.encode(name, value), expected.SerializeToString()
        assert reference.FromString(ours) == expected
        assert len(ours) == len(theirs)
        assert codec.decode(name, theirs) == to_dict(expected)
        assert codec.decode(name, previous + theirs) == to_dict(reference.FromString(previous + theirs))
        previous = theirs


@pytest.mark.parametrize("name", MESSAGES)
def test_every_message_agrees_with_the_protobuf_package(name):
    check_agreement(_native, message_class(name), 15)


def test_oneofs_optionals_and_maps_of_messages_agree_with_the_protobuf_package():
    check_agreement(PLUGIN, ALL, 300)


def test_every_signal_has_its_number():
    for name, number in table()["runtime.v1"]["Signal"].items():
        data = encode("runtime.v1.ContainerConfig", {"stop_signal": name})
        assert message_class("runtime.v1.ContainerConfig").FromString(data).stop_signal == number


def test_none_and_zero_are_left_out_but_an_empty_message_is_kept():
    assert encode("runtime.v1.ContainerFilter", {"id": "", "state": None, "label_selector": {}}) == b""
    assert encode("runtime.v1.ContainerFilter", {"state": {"state": "CONTAINER_CREATED"}}) == b"\x12\x00"


def test_a_dict_stands_in_for_a_list_of_keys_and_values_and_for_no_other():
    name, pairs = "runtime.v1.ContainerConfig", {"B": b"\xff", "A": b""}
    listed = [{"key": key, "value": value} for key, value in pairs.items()]
    assert _native.decode(name, _native.encode(name, {"envs": pairs}))["envs"] == listed
    with pytest.raises(ValueError, match="a list or tuple"):
        _native.encode(name, {"mounts": pairs})


def test_tuples_and_bytes_stand_in_for_lists_and_str():
    assert encode("runtime.v1.ExecRequest", {"cmd": (b"a", "")}) == b"\x12\x01a\x12\x00"


@pytest.mark.parametrize(
    ("config", "error"),
    [
        ({"nope": 1}, "ContainerConfig.nope: no such field"),
        ({"tty": 1}, "ContainerConfig.tty: expected a bool, not int"),
        ({"args": "ab"}, "ContainerConfig.args: expected a list or tuple, not str"),
        ({"args": [None]}, "ContainerConfig.args: expected a str or bytes, not NoneType"),
        ({"labels": {"a": 1}}, "ContainerConfig.labels: expected a str or bytes, not int"),
        ({"log_path": "\ud800"}, "ContainerConfig.log_path: the str has no UTF-8 form"),
        ({"image": []}, "ContainerConfig.image: expected a dict, not list"),
        ({"image": {1: 2}}, "ContainerConfig.image: expected str keys, not int"),
        ({"stop_signal": "TERM"}, 'ContainerConfig.stop_signal: no enum value "TERM"'),
        ({"metadata": {"attempt": -1}}, "ContainerMetadata.attempt: out of range for uint32"),
        ({"metadata": {"attempt": 2**32}}, "ContainerMetadata.attempt: out of range for uint32"),
        ({"metadata": {"attempt": True}}, "ContainerMetadata.attempt: expected a number, not bool"),
    ],
)
def test_a_bad_value_is_named_by_message_and_field(config, error):
    with pytest.raises(WireError) as raised:
        encode("runtime.v1.CreateContainerRequest", {"config": config})
    assert str(raised.value) == f"runtime.v1.{error}"


def test_two_members_of_a_oneof_are_refused():
    with pytest.raises(WireError, match=r"p\.All\.path: another member of access is set"):
        PLUGIN.encode("p.All", {"block": {}, "path": ""})


def test_an_unknown_message_is_a_value_error():
    with pytest.raises(ValueError, match="unknown message Nope"):
        decode("Nope", b"")


@pytest.mark.parametrize("schema", ["A b:Missing", "A b", "A 0=b:bool", "A b:bool 1=c:bool", "A\nA", "A x=b:bool"])
def test_a_bad_schema_is_refused(schema):
    with pytest.raises(WireError):
        Codec(f"package p\n{schema}")


def test_unknown_fields_are_skipped_and_bad_utf8_is_replaced():
    unknown = b"\x78\x01" + b"\x79" + bytes(8) + b"\x7a\x01x" + b"\x7d" + bytes(4) + b"\x08\x01"
    assert decode("runtime.v1.PodIP", b"\x0a\x02a\xff" + unknown) == {"ip": "a\ufffd"}


def test_unpacked_numbers_are_read_too():
    assert decode("runtime.v1.PortForwardRequest", b"\x10\x01\x12\x02\x02\x03")["port"] == [1, 2, 3]


def test_decoded_defaults_are_not_shared():
    decode("runtime.v1.ImageSpec", b"")["annotations"]["a"] = "b"
    assert decode("runtime.v1.ImageSpec", b"")["annotations"] == {}


def test_recursion_is_bounded_both_ways():
    loop = {}
    loop["next"] = loop
    with pytest.raises(WireError, match="nested too deeply"):
        PLUGIN.encode("p.Node", loop)
    data = b""
    for _ in range(1000):
        data = encode("runtime.v1.PodIP", {"ip": data or b"\x10\x01"})
    with pytest.raises(WireError, match="nested too deeply"):
        PLUGIN.decode("p.Node", data)


def test_damaged_bytes_raise_nothing_but_wire_errors():
    rng, name = random.Random(1), "runtime.v1.ContainerEventResponse"
    refused = 0
    for _ in range(300):
        data = bytearray(encode(name, random_value(rng, message_class(name).DESCRIPTOR)) or b"\0")
        for _ in range(5):
            data[rng.randrange(len(data))] = rng.randrange(256)
            with contextlib.suppress(WireError):
                _native.event_subject(bytes(data))
            try:
                decode(name, bytes(data))
            except WireError:
                refused += 1
    assert refused > 100


@pytest.mark.parametrize("seed", range(20))
def test_a_list_is_split_between_its_items(seed):
    chance, name = random.Random(seed), "runtime.v1.ListContainersResponse"
    names, size = ["c" * chance.randrange(300) for _ in range(chance.randrange(30))], chance.randint(1, 9)
    data = message_class(name)(containers=[{"id": each} for each in names]).SerializeToString()
    pieces = [[each["id"] for each in decode(name, piece)["containers"]] for piece in _native.split(data, size)]
    assert pieces == [names[at : at + size] for at in range(0, len(names), size)]
    with pytest.raises(WireError, match="longer than its message"):
        _native.split(data + b"\x0a\x05", size)
