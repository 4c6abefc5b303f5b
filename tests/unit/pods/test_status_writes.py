"""How many statuses a start costs the API server, and how long each waits for its successor."""

import asyncio

from harness.fake_node.node import PROBE, container, pod


def written(node):
    """Of each status: its phase, and whether it has an address and is ready."""
    statuses = [event["object"]["status"] for event in node.api.history[1:]]
    ready = {"type": "Ready", "status": "True"}.items()
    return [(s["phase"], "podIP" in s, any(ready <= each.items() for each in s["conditions"])) for s in statuses]


def slowed(node, monkeypatch, method, seconds):
    plain = getattr(node.runtime, method)

    async def slow(**request):
        await asyncio.sleep(seconds)
        return plain(**request)

    monkeypatch.setattr(node.runtime, method, slow)


def test_a_pod_that_passes_its_first_probe_is_told_once(node):
    node.add(pod("p", container(readinessProbe=PROBE)))
    node.advance(5)
    assert written(node) == [("Running", True, True)]


def test_a_pod_that_is_slow_to_be_ready_is_running_within_a_moment(node, monkeypatch):
    slowed(node, monkeypatch, "ExecSync", 30)
    node.add(pod("p", container(readinessProbe=PROBE)))
    while not node.running("p"):
        node.advance(0.01)
    node.advance(0.6)
    assert written(node) == [("Running", True, False)]


def test_an_empty_sandbox_is_no_urgent_news(node, monkeypatch):
    slowed(node, monkeypatch, "RunPodSandbox", 2)
    slowed(node, monkeypatch, "PullImage", 2)
    node.add(pod("p", container()))
    node.advance(10)
    assert written(node) == [("Pending", False, False), ("Running", True, True)]


def test_the_address_does_not_wait_once_an_init_container_runs(node, monkeypatch):
    slowed(node, monkeypatch, "RunPodSandbox", 2)
    node.add(pod("p", container(), initContainers=[container("init")]))
    while not node.running("p"):
        node.advance(0.01)
    node.advance(0.4)
    assert written(node)[-1] == ("Pending", True, False)
