import pytest

from harness.pod_values import container, observed, pod, running
from kubelet_rs.pods.resize.actuate import changes, envelope, in_steps, restarts
from kubelet_rs.pods.resize.size import ContainerSize, Size


@pytest.mark.parametrize(
    ("unified", "old", "quotas"),
    [
        ({"cpu.max.burst": "10000"}, 60_000, [60_000, 20_000]),
        ({"cpu.max.burst": "10000"}, 10_000, [20_000]),
        ({}, 60_000, [20_000]),
    ],
)
def test_a_burst_is_lowered_before_its_quota(unified, old, quotas):
    new = {"cpu_quota": 20_000, "unified": unified}
    assert in_steps({"cpu_quota": old}, new) == [new | {"cpu_quota": quota} for quota in quotas]


def test_a_burst_that_is_no_longer_asked_for_goes_before_the_quota_is_lowered():
    old = {"cpu_quota": 60_000, "unified": {"cpu.max.burst": "30000"}}
    steps = in_steps(old, {"cpu_quota": 20_000, "unified": {}})
    assert steps == [{"cpu_quota": quota, "unified": {"cpu.max.burst": "0"}} for quota in (60_000, 20_000)]


def test_the_pods_cgroup_holds_the_old_size_and_the_new_meanwhile():
    old = Size({"main": {"requests": {"cpu": "2"}, "limits": {"cpu": "2"}}}, {"limits": {"cpu": "4"}})
    new = Size({"main": {"requests": {"cpu": "1"}, "limits": {"cpu": "3", "memory": "1Mi"}}}, {"limits": {"cpu": "3"}})
    both = envelope(old, new)
    assert both.containers == {"main": {"requests": {"cpu": "2"}, "limits": {"cpu": "3"}}}
    assert both.pod_level["limits"] == {"cpu": "4"}


@pytest.mark.parametrize("before", [{}, {"limits": {"memory": "1Gi"}}, {"limits": {"memory": "1Ki"}}])
def test_a_pod_level_memory_limit_is_set_before_the_containers_change(before):
    assert envelope(Size({}, before), Size({}, {"limits": {"memory": "1Mi"}})).pod_level["limits"] == {"memory": "1Mi"}


@pytest.mark.parametrize(("own", "restarted"), [({}, ["main"]), ({"limits": {"memory": "1Mi"}}, [])])
def test_a_new_limit_of_the_pod_concerns_the_containers_that_have_none(own, restarted):
    policy = [{"resourceName": "memory", "restartPolicy": "RestartContainer"}]
    item = pod(container(resources=own, resizePolicy=policy), resources={"limits": {"memory": "2Gi"}})
    known = observed(running(), actuated={"main": ContainerSize(own, {"limits": {"memory": "1Gi"}})})
    assert [stop.run.name for stop in restarts(changes(item, known))] == restarted
