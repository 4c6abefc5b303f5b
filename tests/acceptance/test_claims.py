"""Dynamic resource allocation, with the real scheduler and controllers."""

import pytest
from hardware import DraDriver
from hardware_steps import RESOURCE_API, claim, claimant, drive, holding, remove, said
from kube import condition, pod
from machine import alive, eventually, holds
from workloads import expect_events

pytest_plugins = ["restore"]
DRIVER = "gear.example.com"


def test_a_shared_claim_is_prepared_once_and_unprepared_after_its_last_pod(api, ns, undo):
    driver = drive(undo, api, DraDriver(DRIVER, ("first", "second")))
    shared = claim(ns, driver, "shared")
    ns.start(claimant("whole", shared))
    ns.start(claimant("part", shared, request="second"))
    assert (said(ns, "whole"), said(ns, "part")) == ("CDI_first=yes CDI_second=yes", "CDI_second=yes")
    assert [each["name"] for call in driver.seen("NodePrepareResources") for each in call["claims"]] == ["shared"]
    (held,) = holding(ns, "whole")["claims"]
    assert (held["name"], held["namespace"]) == ("shared", ns.name)
    assert [(each["driver"], each["pool"], each["device"]) for each in held["devices"]] == [
        (DRIVER, "pool", name) for name in driver.requests
    ]
    remove(ns, "whole")
    assert driver.seen("NodeUnprepareResources") == []
    remove(ns, "part")
    assert len(driver.seen("NodeUnprepareResources")) == 1


@pytest.mark.parametrize("fault", [b"\xff\xff\xff", "hang"], ids=["nonsense", "hang"])
def test_a_faulty_driver_holds_back_only_its_own_pod(api, ns, undo, fault):
    driver = drive(undo, api, DraDriver(DRIVER, version="v1beta1"))
    driver.faults["NodePrepareResources"] = fault
    item = ns.create("pods", claimant("user", claim(ns, driver, "own", template=True)))
    eventually(lambda: driver.seen("NodePrepareResources"), "the call")
    ns.start(pod("bystander"))
    assert alive(item) == []
    if fault == "hang":
        driver.released.set()
        ns.until("user", condition, "the pod to go on")
    else:
        expect_events(ns, "user", "FailedPrepareDynamicResources")
    remove(ns, "user")
    assert driver.seen("NodeUnprepareResources")


def test_the_slices_of_a_driver_that_has_vanished_are_deleted(api, ns, undo):
    gone, staying = (drive(undo, api, DraDriver(name)) for name in (DRIVER, "other.example.com"))
    gone.stop()
    holds(lambda: api.get(f"{RESOURCE_API}/resourceslices/{gone.name}"), "time for the driver to restart")
    eventually(lambda: not api.get(f"{RESOURCE_API}/resourceslices/{gone.name}"), "the slice to be deleted", 60)
    assert api.get(f"{RESOURCE_API}/resourceslices/{staying.name}")
