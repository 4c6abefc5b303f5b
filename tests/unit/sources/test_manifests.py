import asyncio
import copy
import json
import random
import time

import pytest
import yaml

from kubelet_rs.config.settings import Config
from kubelet_rs.runtime.records import Listing
from kubelet_rs.sources.directory import ManifestDirectory
from kubelet_rs.sources.identity import Identities
from kubelet_rs.sources.manifests import Manifest, ManifestError, parse_manifest
from kubelet_rs.support.clock import format_micro_time

CONFIG = Config(hostname_override="node")
MAIN = {
    "name": "main",
    "image": "busybox",
    "ports": [{"containerPort": 80}],
    "env": [{"name": "A", "value": "1"}],
    "resources": {"limits": {"cpu": 0.5}},
    "livenessProbe": {"httpGet": {"port": 80}},
    "volumeMounts": [{"name": "data", "mountPath": "/data"}],
}
GOOD = {
    "apiVersion": "v1",
    "kind": "Pod",
    "metadata": {"name": "web", "creationTimestamp": None},
    "spec": {"containers": [MAIN], "hostNetwork": True, "volumes": [{"name": "data", "emptyDir": None}]},
}


def parse(document):
    data = document if isinstance(document, bytes) else json.dumps(document).encode()
    return Manifest("web.yaml", parse_manifest(data, "web.yaml", "file", CONFIG)[0])


def changed(path, value):
    document = place = copy.deepcopy(GOOD)
    for key in path[:-1]:
        place = place[key]
    place[path[-1]] = value
    return document


def test_a_manifest_gets_the_api_servers_defaults():
    pod = parse(GOOD).document
    main = pod["spec"]["containers"][0]
    assert pod["metadata"] == {"name": "web-node", "namespace": "default"}
    assert main["resources"] == {"limits": {"cpu": "500m"}, "requests": {"cpu": "500m"}}
    assert main["ports"] == [{"containerPort": 80, "hostPort": 80, "protocol": "TCP"}]
    assert (main["imagePullPolicy"], main["livenessProbe"]["periodSeconds"]) == ("Always", 10)
    assert pod["spec"]["volumes"] == [{"name": "data", "emptyDir": {}}]


def test_a_time_limit_on_tolerating_every_eviction_is_lifted_and_the_pod_keeps_its_recorded_uid(tmp_path):
    forever, other = {"operator": "Exists", "effect": "NoExecute"}, {"key": "gpu", "operator": "Exists"}
    limited = forever | {"tolerationSeconds": 300}
    manifest = parse(changed(("spec", "tolerations"), [limited, other]))
    assert manifest.document["spec"]["tolerations"] == [other, forever]
    stored = copy.deepcopy(manifest.document)
    stored["spec"]["tolerations"].insert(0, limited)
    record = {"version": 1, "pods": [{"origin": "web.yaml", "digest": "old", "uid": "old", "pod": stored}]}
    (tmp_path / "static-pods-file.json").write_text(json.dumps(record))
    assert Identities(str(tmp_path), "file", None, {}).load()[0].digest == manifest.digest


def test_the_uid_is_stable_across_releases_and_formats():
    """If this digest changed, an upgrade would restart the static pods of any node that lost its record of them."""
    text = yaml.safe_dump(GOOD).encode()
    forms = (GOOD, text, text.replace(b"\n", b"\r\n"), b"\xef\xbb\xbf# comment\n---\n" + text)
    assert {parse(form).digest for form in forms} == {"dab44b822f835117ed4e8cfff8759a0b"}


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (("kind",), "Service", "kind, apiVersion: expected Pod of v1, not Service of v1"),
        (("metadata", "name"), "../x", "metadata.name: "),
        (("metadata", "uid"), "../x", "metadata.uid: "),
        (("spec", "containers"), [], "spec.containers: a value is required"),
        (("spec", "containers"), [MAIN, MAIN], 'spec.containers[0].name: "main" is used twice'),
        (("spec", "containers", 0, "env", 0, "value"), 1, "env[0].value: expected text, not a whole number"),
        (("spec", "containers", 0, "resources", "limits", "cpu"), "lots", 'limits.cpu: "lots" is not a quantity'),
        (("spec", "volumes"), [], 'volumeMounts[0].name: there is no volume "data"'),
        (("spec", "volumes"), [{"name": "data", "secret": {"secretName": "s"}}], 'refers to secrets "s"'),
        (("spec", "securityContext"), {"appArmorProfile": {}}, "appArmorProfile.type: a value is required"),
        (("spec", "containers", 0, "securityContext"), {"seccompProfile": {"type": "Lax"}}, '"Lax" is not one of'),
        (("spec", "securityContext"), {"supplementalGroupsPolicy": "Lax"}, '"Lax" is not one of'),
        (("spec", "volumes"), [{"name": "data", "image": {}}], "image.reference: a value is required"),
        (("spec", "dnsConfig"), {"options": [{"value": "2"}]}, "dnsConfig.options[0].name: a value is required"),
        (("spec", "restartPolicy"), "Sometimes", 'spec.restartPolicy: "Sometimes" is not one of'),
    ],
)
def test_a_bad_manifest_is_told_by_file_field_and_cause(path, value, message):
    with pytest.raises(ManifestError) as caught:
        parse(changed(path, value))
    assert str(caught.value).startswith("web.yaml: ") and message in str(caught.value)


def places(value, path=()):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield (*path, key)
        yield from places(item, (*path, key))


def test_any_wrong_value_or_damage_is_accepted_or_refused_but_never_a_crash():
    odd = (None, "", "x", -1, 2**70, 1.5, True, [], [None], [[]], {}, {"a": None}, {"name": []})
    documents = [changed(path, value) for path in places(GOOD) for value in odd]
    dice, text = random.Random(1), yaml.safe_dump(GOOD).encode()
    for _ in range(300):
        at = dice.randrange(len(text))
        documents.append(text[:at] + dice.randbytes(dice.randrange(3)) + text[at + dice.randrange(20) :])
    refused = 0
    for document in documents:
        try:
            assert len(parse(document).digest) == 32
        except ManifestError as error:
            assert "web.yaml" in str(error)
            refused += 1
    assert 0 < refused < len(documents)


def test_a_file_that_turns_bad_keeps_its_last_good_version_even_across_a_restart(tmp_path):
    config, file = Config(hostname_override="node", static_pod_path=str(tmp_path / "m")), tmp_path / "m/web.yaml"
    file.parent.mkdir()
    file.write_text(json.dumps(GOOD))
    directory = ManifestDirectory(config, [])
    (first,) = asyncio.run(Identities(str(tmp_path), "file", None, {}).pods(good := directory.read()))
    file.write_text("spec: [")
    assert directory.read() == good and "web.yaml" in directory.problems[str(file)]
    identities = Identities(str(tmp_path), "file", None, {})
    (second,) = asyncio.run(identities.pods(ManifestDirectory(config, identities.load()).read()))
    assert second["metadata"]["uid"] == first["metadata"]["uid"]
    file.unlink()
    file.symlink_to(file)  # like a disk's fault, this keeps it from being examined
    assert directory.read() == good and "levels of symbolic links" in directory.problems[str(file)]
    file.unlink()
    assert directory.read() == [] and not directory.problems


@pytest.mark.parametrize(("age", "kept"), [(100, True), (-100, False)], ids=["older than its pod", "touched since"])
async def test_a_foreign_uid_is_kept_only_for_a_manifest_that_its_pod_came_from(tmp_path, age, kept):
    manifest = Manifest("web.yaml", parse(GOOD).document, time.time() - age)
    found = {"theirs": Listing("default", "web-node", "file", format_micro_time(time.time()), ready=True)}
    (pod,) = await Identities(str(tmp_path), "file", None, found).pods([manifest])
    assert pod["metadata"]["uid"] == ("theirs" if kept else manifest.digest)
    later = Identities(str(tmp_path), "file", None, {})
    assert (await later.pods(later.load()))[0]["metadata"]["uid"] == pod["metadata"]["uid"]


@pytest.mark.parametrize("content", ["", '{"version":1,"pods":[{', '{"version":1,"pods":[{}]}', "[]"])
def test_a_damaged_record_is_passed_over(tmp_path, content):
    (tmp_path / "static-pods-file.json").write_text(content)
    assert Identities(str(tmp_path), "file", None, {}).load() == []


def test_what_go_passes_over_does_not_change_a_pod():
    document = copy.deepcopy(GOOD)
    document["Kind"] = document.pop("kind")
    document["spec"]["odd"] = json.loads("[" * 500 + "]" * 500)
    document["spec"]["volumes"][0]["readOnly"] = True
    document["spec"]["containers"][0]["livenessProbe"]["httpGet"]["protocol"] = "HTTP2"
    assert parse(document).digest == parse(yaml.safe_dump(GOOD).encode() + b"odd: " + b"[" * 500 + b"]" * 500).digest
    assert parse(document).digest == parse(GOOD).digest


async def test_a_pod_that_the_last_release_recorded_with_other_fields_and_defaults_keeps_its_uid(tmp_path):
    manifest = parse(changed(("spec", "resources"), {"limits": {"cpu": 1}}))
    stored = copy.deepcopy(manifest.document)
    stored["spec"]["stray"] = 1
    del stored["spec"]["resources"]["requests"]
    entry = {"origin": "web.yaml", "digest": "old", "uid": "old", "pod": stored}
    (tmp_path / "static-pods-file.json").write_text(json.dumps({"version": 1, "pods": [entry]}))
    found = {"old": Listing("default", "web-node", "file", format_micro_time(time.time()), ready=True)}
    identities = Identities(str(tmp_path), "file", None, found)
    identities.load()
    assert (await identities.pods([manifest]))[0]["metadata"]["uid"] == "old"


def test_an_emptied_file_stops_its_pod_but_not_while_it_may_be_being_written(tmp_path, monkeypatch):
    directory = ManifestDirectory(Config(hostname_override="node", static_pod_path=str(tmp_path)), [])
    (tmp_path / "web.yaml").write_text(json.dumps(GOOD))
    good = directory.read()
    (tmp_path / "web.yaml").write_text("")
    assert directory.read() == good and directory.unsettled
    later = time.time() + 6
    monkeypatch.setattr(time, "time", lambda: later)
    assert directory.read() == [] and not directory.unsettled


async def test_a_manifest_whose_name_is_not_utf_8_runs(tmp_path):
    (tmp_path / "m").mkdir()
    (tmp_path / "m/caf\udce9.yaml").write_text(json.dumps(GOOD))
    manifests = ManifestDirectory(Config(hostname_override="node", static_pod_path=f"{tmp_path}/m"), []).read()
    assert len(await Identities(str(tmp_path), "file", None, {}).pods(manifests)) == 1


def test_a_pod_with_limits_of_its_own_requests_what_its_containers_do_or_else_its_limits():
    pod = parse(changed(("spec", "resources"), {"limits": {"cpu": 2, "memory": "1Gi"}})).document
    assert pod["spec"]["resources"]["requests"] == {"cpu": "500m", "memory": "1Gi"}


@pytest.mark.parametrize(("reference", "policy"), [("data", "Always"), ("data:1", "IfNotPresent")])
def test_an_image_volume_gets_its_pull_policy_as_a_container_does(reference, policy):
    pod = parse(changed(("spec", "volumes", 0, "image"), {"reference": reference})).document
    assert pod["spec"]["volumes"][0]["image"]["pullPolicy"] == policy
