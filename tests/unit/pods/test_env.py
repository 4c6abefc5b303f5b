"""A container's variables: their order, and their cost."""

import base64
import random
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

from harness.loop_turns import steps_of
from harness.pod_values import container, pod
from kubelet_rs.model.downward import field_value, resource_value
from kubelet_rs.model.expansion import expand, expand_all
from kubelet_rs.pods.cri_config.env import Environments


def expand_by_character(text, variables):
    out, at = "", 0
    while at < len(text):
        closer = text.find(")", at)
        if text.startswith("$$", at):
            out, at = out + "$", at + 2
        elif text.startswith("$(", at) and closer > 0:
            out, at = out + variables.get(text[at + 2 : closer], text[at : closer + 1]), closer + 1
        else:
            out, at = out + text[at], at + 1
    return out


def test_expansion_agrees_with_a_reading_by_character():
    dice, variables = random.Random(1), {"A": "$(A)$$", "": "empty"}
    for _ in range(5000):
        text = "".join(dice.choices(["$", "$(", "(", ")", "A"], k=dice.randrange(12)))
        assert expand(text, variables) == expand_by_character(text, variables), text


def test_a_megabyte_of_unclosed_references_stays_as_it_is():
    assert expand("$(" * 500_000, {}) == "$(" * 500_000


@pytest.mark.parametrize("words", [["$(A)" * 100_000], ["$(A)"] * 100_000])
def test_a_command_line_that_explodes_is_refused(words):
    with pytest.raises(ValueError, match="more than 16 MiB"):
        expand_all(words, {"A": "x" * 1_000_000})


def variables(data=None, **fields):
    objects = SimpleNamespace(get=AsyncMock(return_value={"data": data}))
    member = container("main") | fields
    return Environments(None, objects, None).variables(pod(member), member, [], {})


async def test_a_container_gets_the_services_of_its_moment_and_nothing_of_another_container():
    environments = Environments(object(), None, None)
    environments._services.synced.set()

    async def names(spec=(), **fields):
        member = container("main") | fields
        item = pod(member)
        item["spec"].update(spec)
        return set(await environments.variables(item, member, [], {}))

    def tell(kind, name):
        meta = {"name": name, "namespace": pod()["metadata"]["namespace"]}
        environments._services._apply(kind, {"metadata": meta, "spec": {"clusterIP": "10.0.0.1"}})

    tell("ADDED", "old")
    for _ in range(2):
        assert await names(env=[{"name": "OWN", "value": "1"}]) == {"OLD_SERVICE_HOST", "OWN"}
        assert await names() == {"OLD_SERVICE_HOST"}
        assert await names({"enableServiceLinks": False}) == set()
    tell("DELETED", "old")
    tell("ADDED", "new")
    assert await names() == {"NEW_SERVICE_HOST"}


async def test_one_config_map_named_many_times_is_refused():
    sources = [{"prefix": f"P{n}", "configMapRef": {"name": "m"}} for n in range(10_000)]
    with pytest.raises(ValueError, match="larger than 16 MiB"):
        await variables({f"K{n}": "" for n in range(10_000)}, envFrom=sources)


async def test_only_the_named_key_of_a_secret_is_decoded_and_the_loop_turns_meanwhile():
    data = {"wanted": base64.b64encode(b"\xff").decode(), "other": "not base64"}
    env = [{"name": f"V{n}", "valueFrom": {"secretKeyRef": {"name": "s", "key": "wanted"}}} for n in range(5)]
    assert set((await variables(data, env=env)).values()) == {"\udcff"}
    turns = iter(range(99))
    assert len(await steps_of(variables(data, env=env), lambda: next(turns))) >= len(env)


def test_annotations_are_quoted_as_go_quotes_them():
    item = pod(container("main"))
    item["metadata"]["annotations"] = {"b": 'a"\\\n\x01\u00e9\u00ad', "a": ""}
    assert field_value(item, "metadata.annotations") == 'a=""\nb="a\\"\\\\\\n\\x01\u00e9\\u00ad"'


def test_the_nodes_name_can_be_asked_for_by_its_old_path():
    pod = {"metadata": {"name": "p", "namespace": "n", "uid": "u"}, "spec": {"nodeName": "worker"}}
    assert field_value(pod, "spec.host") == "worker"


@pytest.mark.parametrize(("resource", "value"), [("memory", "4096"), ("hugepages-2Mi", "0")])
def test_a_container_without_a_limit_is_told_the_nodes_memory_but_no_huge_pages(resource, value):
    selector = {"resource": f"limits.{resource}"}
    assert resource_value({"spec": {}}, {"name": "c"}, selector, {resource: 4096}) == value
