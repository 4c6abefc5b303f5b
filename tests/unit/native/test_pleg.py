import itertools
import random

import pytest

from kubelet_rs._native import Pleg, WireError, encode, event_subject

UID = "io.kubernetes.pod.uid"


def containers(**states):
    items = [{"id": key, "state": state, "labels": {"x": "y", UID: "pod"}} for key, state in states.items()]
    return encode("runtime.v1.ListContainersResponse", {"containers": items})


def sandbox(state, uid="pod"):
    item = {"id": f"s-{uid}", "state": state, "metadata": {"uid": uid}}
    return encode("runtime.v1.ListPodSandboxResponse", {"items": [item]})


@pytest.mark.parametrize(
    ("before", "after", "kinds"),
    [
        (None, "CREATED", ["Changed"]),
        (None, "RUNNING", ["Started"]),
        (None, "EXITED", ["Died"]),
        ("CREATED", "RUNNING", ["Started"]),
        ("CREATED", "UNKNOWN", []),
        ("CREATED", None, ["Died", "Removed"]),
        ("RUNNING", "RUNNING", []),
        ("RUNNING", "EXITED", ["Died"]),
        ("RUNNING", "UNKNOWN", ["Changed"]),
        ("RUNNING", None, ["Died", "Removed"]),
        ("EXITED", None, ["Removed"]),
    ],
)
def test_each_transition_has_its_events(before, after, kinds):
    pleg = Pleg()
    pleg.relist(b"", containers(c=f"CONTAINER_{before}") if before else b"")
    events = pleg.relist(b"", containers(c=f"CONTAINER_{after}") if after else b"")
    assert events == [("pod", "c", f"Container{kind}") for kind in kinds]


def test_a_sandbox_lives_and_dies_like_a_container():
    pleg = Pleg()
    assert pleg.relist(sandbox("SANDBOX_READY"), b"") == [("pod", "s-pod", "ContainerStarted")]
    assert pleg.relist(sandbox("SANDBOX_NOTREADY"), b"") == [("pod", "s-pod", "ContainerDied")]
    assert pleg.pod_uids() == ["pod"]
    assert pleg.relist(b"", b"") == [("pod", "s-pod", "ContainerRemoved")]
    assert pleg.pod_uids() == []


def test_order_and_duplicates_do_not_matter():
    rng, pleg = random.Random(1), Pleg()
    replies = [sandbox("SANDBOX_READY", str(n)) for n in range(50)]
    assert len(pleg.relist(b"".join(replies * 2), b"")) == 50
    for _ in range(10):
        rng.shuffle(replies)
        assert pleg.relist(b"".join(replies + replies[:9]), b"") == []


@pytest.mark.parametrize("order", list(itertools.permutations(range(4))))
def test_fields_may_come_in_any_order(order):
    fields = [("id", "c"), ("state", "CONTAINER_EXITED"), ("labels", {UID: "pod"}), ("annotations", {"x": "y" * 300})]
    reply = encode("runtime.v1.ListContainersResponse", {"containers": [dict(fields[n] for n in order)]})
    assert Pleg().relist(b"", reply) == [("pod", "c", "ContainerDied")]


def test_the_last_mention_wins():
    assert Pleg().relist(b"", containers(c=1) + containers(c=2)) == [("pod", "c", "ContainerDied")]


def test_the_same_mentions_in_another_order_can_be_a_change():
    pleg = Pleg()
    pleg.relist(b"", containers(c=0) + containers(c=1))
    assert pleg.relist(b"", containers(c=1) + containers(c=0)) == [("pod", "c", "ContainerChanged")]


def test_two_containers_that_swap_states_are_both_noticed():
    pleg = Pleg()
    pleg.relist(b"", containers(a=1, b=2))
    assert pleg.relist(b"", containers(a=2, b=1)) == [("pod", "a", "ContainerDied"), ("pod", "b", "ContainerStarted")]


def test_containers_of_no_pod_are_ignored():
    reply = encode("runtime.v1.ListContainersResponse", {"containers": [{"id": "c", "state": 1}]})
    assert Pleg().relist(sandbox(0, uid=""), reply) == []


def test_a_bad_reply_changes_nothing():
    pleg = Pleg()
    pleg.relist(b"", containers(a=1, b=1))
    with pytest.raises(WireError, match="ListContainersResponse"):
        pleg.relist(sandbox(0, "new"), containers(a=2, b=2, c=1)[:-1])
    assert pleg.pod_uids() == ["pod"]
    assert pleg.relist(b"", containers(a=1)) == [("pod", "b", "ContainerDied"), ("pod", "b", "ContainerRemoved")]


@pytest.mark.parametrize(
    ("rest", "uid"),
    [
        ({"pod_sandbox_status": {"metadata": {"uid": "u"}}}, "u"),
        ({"containers_statuses": [{"labels": {UID: "u"}}]}, "u"),
        ({}, ""),
    ],
)
def test_an_event_names_its_pod_when_it_can(rest, uid):
    event = {"container_id": "c", "container_event_type": "CONTAINER_STOPPED_EVENT", **rest}
    assert event_subject(encode("runtime.v1.ContainerEventResponse", event)) == (uid, "c", "CONTAINER_STOPPED_EVENT")
