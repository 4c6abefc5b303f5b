"""--eviction-reclaim-page-cache, against the real kernel."""

import pytest

from harness.kube import IDLE, condition, container, pod
from harness.machine import MIB, eventually, holds, restart, total_memory
from harness.scrape import pod_stats

pytest_plugins = ["harness.restore"]


@pytest.mark.beyond
def test_page_cache_is_reclaimed_instead_of_evicting_its_pod(kubelet, ns, undo):
    """kubernetes/kubernetes#43916: a file that is read often counts as working set."""

    def working_set():
        return pod_stats(item).get("memory", {}).get("workingSetBytes", 0)

    # It goes on reading, since a kernel may take back cache that lies idle, however much memory is free.
    reading = "until [ -e /enough ]; do cat /file >/dev/null; sleep 0.5; done"
    script = f"dd if=/dev/zero of=/file bs=1M count=200 conv=fsync; echo written; {reading}; {IDLE}"
    item = ns.start(pod("reader", container(script, resources={"requests": {"memory": "1Mi"}})))
    eventually(lambda: "written" in ns.kubectl("logs", "reader"), "the file to be on the disk", timeout=180)
    eventually(lambda: working_set() > 160 * MIB, "the cache to be active")
    ns.kubectl("exec", "reader", "--", "sh", "-c", ": >/enough")
    reserved = {"memory": str(total_memory() - 400 * MIB)}
    restart(kubelet, "--eviction-reclaim-page-cache", kubeReserved=reserved, evictionHard={"memory.available": "250Mi"})
    eventually(lambda: 0 < working_set() < 150 * MIB, "the cache to be dropped")
    holds(lambda: condition(ns.get("pods", "reader")), "the pod to stay")
