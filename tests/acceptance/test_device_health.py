"""The health of a container's devices, in its status."""

import signal

import pytest

from harness.hardware import DraDriver
from harness.hardware_steps import RESOURCE_API, ROOT, WIDGET, claim, claimant, drive, plug, remove, said, using
from harness.kube import Kubelet, pod
from harness.machine import eventually, restart, statuses

pytest_plugins = ["harness.restore"]
pytestmark = pytest.mark.since(36)


def stored():
    return path.read_text() if (path := ROOT / "dra_health_state").exists() else ""


def expect(ns, name, resource, **entry):
    wanted = [{"name": resource, "resources": [entry]}]
    ns.until(name, lambda p: statuses(p)["main"].get("allocatedResourcesStatus") == wanted, str(wanted))


def test_a_device_plugins_word_on_a_device_reaches_the_pod_that_has_it(api, ns, undo):
    plugin = plug(undo, api)
    ns.start(pod("p", using()))
    device = said(ns, "p")
    expect(ns, "p", WIDGET, resourceID=device, health="Healthy")
    plugin.sick.add(device)
    plugin.announce()
    expect(ns, "p", WIDGET, resourceID=device, health="Unhealthy")
    remove(ns, "p")


def start_claimant(api, ns, undo, version):
    """The driver, and how the status names its device d0, which the pod has."""
    driver = drive(undo, api, DraDriver("gear.example.com", health=version))
    undo.callback((ROOT / "dra_health_state").unlink, missing_ok=True)
    driver.device["device"] = "d0"
    ns.start(claimant("p", claim(ns, driver, "own")))
    results = api.get(f"{RESOURCE_API}/namespaces/{ns.name}/resourceclaims/own")["status"]["allocation"]["devices"]
    assert results["results"][0]["device"] == "d0"
    eventually(lambda: driver.streams, "the kubelet to watch the devices' health")
    return driver, {"resourceID": f"{driver.name}/device=first"}


@pytest.mark.parametrize("version", ["v1alpha1", pytest.param("v1", marks=pytest.mark.since(37))])
def test_a_dra_drivers_word_on_a_device_holds_while_the_driver_is_there(api, ns, undo, version):
    driver, device = start_claimant(api, ns, undo, version)
    expect(ns, "p", "claim:gear", **device, health="Unknown")
    driver.report("d0", "Unhealthy", message="too hot")
    expect(ns, "p", "claim:gear", **device, health="Unhealthy", message="too hot")
    driver.report("d0", "Healthy")
    expect(ns, "p", "claim:gear", **device, health="Healthy")
    driver.stop()
    ns.patch("pods", "p", {"metadata": {"labels": {"look": "again"}}})
    expect(ns, "p", "claim:gear", **device, health="Unknown")
    driver.start()
    remove(ns, "p")


def test_each_kubelet_reads_the_health_that_the_other_has_stored(api, ns, kubelet, undo):
    driver, device = start_claimant(api, ns, undo, "v1alpha1")
    undo.callback((go := Kubelet("kubelet")).stop)
    for old, new, message in ((kubelet, go, "too hot"), (go, kubelet, "too cold")):
        eventually(lambda: driver.streams, "the kubelet to watch the devices' health")
        driver.report("d0", "Unhealthy", message=message, timeout=600)
        expect(ns, "p", "claim:gear", **device, health="Unhealthy", message=message)
        eventually(lambda text=message: text in stored(), "it to be stored")
        # On SIGTERM, the Go kubelet empties the file if the driver's stream ends before the process does.
        old.stop(signal.SIGKILL if old.is_go else signal.SIGTERM)
        assert message in stored()
        driver.streams.clear()
        blank = [statuses(ns.get("pods", "p"))["main"] | {"allocatedResourcesStatus": None}]
        api.call("PATCH", f"{ns.path}/pods/p/status", {"status": {"containerStatuses": blank}})
        restart(new)
        expect(ns, "p", "claim:gear", **device, health="Unhealthy", message=message)
    remove(ns, "p")
