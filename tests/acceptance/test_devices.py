"""Device plugins: what the node offers, what a container gets, and what happens when a plugin misbehaves."""

import time

import grpc
import pytest

from harness.hardware import pod_resources
from harness.hardware_steps import WIDGET, describe_cdi, holding, inside, offered, plug, refused, remove, said, using
from harness.kube import IDLE, condition, container, pod
from harness.machine import eventually, holds, identities, kill_container, listening, restart, restarted, stop_sandboxes
from harness.scrape import fetch
from harness.workloads import expect_events

pytest_plugins = ["harness.restore"]
GADGET = "example.com/gadget"
FAILED = ("Failed", "UnexpectedAdmissionError")


def test_a_container_gets_all_that_its_plugin_asks_for(api, ns, undo, tmp_path):
    (tmp_path / "library").write_text("driver")
    describe_cdi(undo, "example.com/part", "one")
    grant = {
        "mounts": [{"inside": "/driver", "outside": str(tmp_path), "read_only": True}],
        "devices": [{"inside": "/dev/widget", "outside": "/dev/zero", "permissions": "r"}],
        "cdi": [{"name": "example.com/part=one"}],
    }
    plugin = plug(undo, api, devices=dict.fromkeys("abcd", 0), grant=grant, pre_start=True, prefers=True)
    main = using(count=2, script=f"echo '$(DEVICES)'; {IDLE}")
    item = ns.start(pod("user", main, initContainers=[using("init", script="echo $DEVICES")]))
    assert (said(ns, "user", "init"), said(ns, "user")) == ("d", "c,d")
    script = "cat /driver/library; touch /driver/x 2>/dev/null || echo; head -c3 /dev/widget | wc -c; echo $CDI_one"
    assert inside(ns, "user", script).split() == ["driver", "3", "yes"]
    on_node = {"resource": WIDGET, "topology": {"nodes": [{"id": "0"}]}}
    assert sorted(holding(ns, "user")["devices"], key=str) == sorted(
        ({"resource": WIDGET, "ids": [name]} | on_node for name in "cd"), key=str
    )

    kill_container(item)
    ns.until("user", restarted(1), "a restart")
    assert said(ns, "user") == "c,d"
    assert [sorted(call["ids"]) for call in plugin.seen("PreStartContainer")] == [["d"], ["c", "d"], ["c", "d"]]
    assert len(plugin.seen("Allocate")) == 2

    plugin.sick.add("b")
    plugin.announce()
    offered(api, WIDGET, 3, 4)
    assert sorted(each["ids"] for each in pod_resources("GetAllocatableResources")["devices"]) == [["a"], ["c"], ["d"]]
    assert refused(ns, pod("greedy", using(count=2)))[0] == "Failed"
    ns.start(pod("modest", using()))
    assert said(ns, "modest") == "a"
    remove(ns, "user")
    ns.start(pod("heir", using(count=2)))
    assert said(ns, "heir") == "c,d"


def test_a_plugins_variables_yield_to_the_pods_own_and_can_name_a_sub_path(api, ns, undo, tmp_path):
    plug(undo, api, grant={"envs": {"MODE": "plugin", "SLOT": "a"}})
    main = using(script="echo $MODE >/data/mode") | {"env": [{"name": "MODE", "value": "own"}]}
    main["volumeMounts"] = [{"name": "data", "mountPath": "/data", "subPathExpr": "$(SLOT)"}]
    ns.output(pod("p", main, volumes=[{"name": "data", "hostPath": {"path": str(tmp_path)}}]))
    assert (tmp_path / "a/mode").read_text() == "own\n"


def test_pods_keep_their_devices_while_plugin_and_kubelet_come_and_go(api, ns, kubelet, undo):
    direct, watched = plug(undo, api), plug(undo, api, GADGET, {"x": None}, watched=True)
    first = ns.start(pod("first", using(), using("other", resource=GADGET)))
    assert said(ns, "first", "other") == "x"
    direct.stop()
    offered(api, WIDGET, 0, 2)
    direct.start()
    offered(api, WIDGET, 2, 2)

    restart(kubelet)
    eventually(lambda: not direct.socket.exists(), "the removal of the socket, which asks a plugin to register again")
    direct.stop()
    direct.start()
    eventually(lambda: len(watched.seen("NotifyRegistrationStatus")) == 2, "the other plugin to be found again")
    eventually(lambda: len(pod_resources("GetAllocatableResources")["devices"]) == 3, "both lists")
    offered(api, WIDGET, 2, 2)
    ns.start(pod("second", using()))
    assert {said(ns, "first"), said(ns, "second")} == {"a", "b"}
    assert identities(ns.get("pods", "first")) == identities(first)


def test_a_pod_that_asks_for_more_devices_than_are_free_hears_so_from_the_device_manager(api, ns, undo):
    plug(undo, api)
    ns.start(pod("first", using()))
    assert refused(ns, pod("greedy", using(count=2))) == FAILED
    heavy = using()
    heavy["resources"]["requests"] = {"cpu": "9999"}
    assert refused(ns, pod("heavy", heavy)) == ("Failed", "OutOfcpu")
    ns.start(pod("second", using()))


def test_a_plugin_that_fails_or_talks_nonsense_costs_only_its_own_pods(api, ns, undo):
    plugin = plug(undo, api)
    for wrong in ({"version": "v9"}, {"resource": "cpu"}, {"resource": "kubernetes.io/widget"}):
        with pytest.raises(grpc.RpcError):
            plugin.register(**wrong)
    for number, fault in enumerate(("fail", {"containers": []}, b"\xff\xff\xff")):
        plugin.faults["Allocate"] = fault
        assert refused(ns, pod(f"unlucky-{number}", using())) == FAILED
    expect_events(ns, "unlucky-2", FAILED[1])
    plugin.faults.clear()
    ns.start(pod("lucky", using(count=2)))
    plugin.announce(b"\xff\xff\xff")
    offered(api, WIDGET, 0, 2)
    ns.start(pod("bystander"))
    assert condition(ns.get("pods", "lucky"))


@pytest.mark.beyond
def test_a_plugin_that_hangs_holds_up_no_other_pod(api, ns, undo):
    plugin, _ = plug(undo, api), plug(undo, api, GADGET)
    plugin.faults["Allocate"] = "hang"
    try:
        ns.create("pods", pod("stuck", using()))
        eventually(lambda: plugin.seen("Allocate"), "the call")
        ns.create("pods", pod("bystander", using(resource=GADGET)))
        ns.until("bystander", condition, "the other pod to be ready", 15)
    finally:
        plugin.released.set()
    ns.until("stuck", condition, "the pod to go on")
    plugin.stop()
    expect_events(ns, "stuck", "DevicePluginLost")


@pytest.mark.beyond
def test_after_a_reboot_a_pod_waits_for_its_plugin(api, ns, kubelet, undo):
    plugin = plug(undo, api)
    item, device = ns.start(pod("patient", using())), said(ns, "patient")
    kubelet.stop()
    plugin.stop()
    stop_sandboxes(item)
    kubelet.start()
    offered(api, WIDGET, 0, 0)
    holds(lambda: ns.get("pods", "patient")["status"]["phase"] != "Failed", "the pod to wait")
    expect_events(ns, "patient", "WaitingForDevicePlugin")
    waiting = ns.until("patient", lambda now: not condition(now), "the pod to say that it is down")
    assert "podIP" not in waiting["status"]
    plugin.start()
    ns.until("patient", restarted(1), "the pod to run again")
    assert said(ns, "patient") == device


def test_a_device_plugin_may_take_more_than_half_a_minute_to_allocate(api, ns, undo):
    plugin = plug(undo, api)
    plugin.faults["Allocate"] = "hang"
    ns.create("pods", pod("p", container(resources={"limits": {WIDGET: "1"}})))
    eventually(lambda: plugin.seen("Allocate"), "the call")
    time.sleep(35)
    plugin.released.set()
    item = ns.until("p", lambda p: condition(p) or p["status"]["phase"] == "Failed", "admission")
    assert item["status"]["phase"] == "Running", item["status"].get("message")


def test_healthz_has_a_check_for_the_device_plugin_socket(running):
    eventually(listening, "port 10250 to open")
    assert b"[+]device-plugin ok" in fetch("/healthz?verbose")
