import pytest

from kubelet_rs.apiserver import events
from kubelet_rs.config.settings import Config
from kubelet_rs.support.events import Subject, node_subject

POD = Subject("Pod", "ns", "p", "u", "spec.containers{main}", "7")


@pytest.fixture
async def sink(api, spawn, monkeypatch):
    monkeypatch.setattr(events, "DELAY", 0)
    sink = events.EventSink(api.connect(), Config(hostname_override="n"))
    spawn(sink.run())
    return sink


async def test_repeats_raise_the_count_and_an_expired_event_is_made_again(api, sink):
    sink.warning(POD, "BackOff", "again")
    sink.warning(POD, "BackOff", "again")
    created = await api.next()
    event = created.json
    assert (created.method, created.path) == ("POST", "/api/v1/namespaces/ns/events")
    assert (event["type"], event["reason"], event["message"], event["count"]) == ("Warning", "BackOff", "again", 2)
    assert event["involvedObject"]["fieldPath"] == "spec.containers{main}"
    assert event["source"] == {"component": "kubelet", "host": "n"}
    created.reply({})
    sink.warning(POD, "BackOff", "again")
    patch = await api.next()
    assert (patch.method, patch.path, patch.json["count"]) == (
        "PATCH",
        f"{created.path}/{event['metadata']['name']}",
        3,
    )
    patch.fail(404)
    again = await api.next()
    assert (again.method, again.json["count"]) == ("POST", 3)


async def test_a_refused_event_is_dropped_and_one_that_met_an_outage_is_kept(api, sink):
    sink.normal(POD, "First", "undecodable \udcff")
    sink.normal(node_subject("n"), "Second", "")
    (await api.next()).fail(403)
    second = await api.next()
    assert second.path == "/api/v1/namespaces/default/events"
    second.fail(503)
    assert (await api.next()).data == second.data


def test_the_tenth_similar_event_begins_a_combined_one():
    correlator = events.Correlator()
    series = [correlator.observe(POD, "Warning", "Unhealthy", f"try {n}") for n in range(12)]
    assert [each.message for each in series[:9]] == [f"try {n}" for n in range(9)]
    assert series[9] is series[11]
    assert (series[9].message, series[9].count) == ("(combined from similar events): try 11", 3)
    assert len({each.first_nanos for each in series}) == 10


def test_a_noisy_object_is_silenced_but_not_its_warnings_nor_other_objects():
    correlator = events.Correlator()
    assert [bool(correlator.observe(POD, "Normal", f"R{n}", "")) for n in range(30)] == [True] * 25 + [False] * 5
    assert correlator.observe(POD, "Warning", "Failed", "")
    assert correlator.observe(POD._replace(uid="other"), "Normal", "R", "")


def test_nothing_is_kept_of_a_pod_that_is_gone():
    correlator = events.Correlator()
    other = POD._replace(uid="other")
    for subject in (POD, other):
        correlator.observe(subject, "Normal", "Started", "")
    correlator.forget(POD.uid)
    assert [correlator.observe(subject, "Normal", "Started", "").count for subject in (POD, other)] == [1, 2]
