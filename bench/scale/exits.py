"""Kill the containers of nine in ten real pods, and give how they come back and how the others fare.

The simulator starts a container in no time, so it cannot show what a crowd of starts does to a real runtime. containerd
reports exits one after the other, which would spread the starts out. So the kubelet is away until all are reported.
"""

import argparse
import collections
import json
import os
import signal
import statistics
import time
from pathlib import Path

import grpc
from kube import CRI_SOCKET, NODE, Api, Kubelet, PodLog, condition, pids_with, pod, wait_for
from measure import PODS, figures, ready, report
from protobuf_reference import message_class
from turns import fill

LEASE = f"/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/{NODE}"
WARNINGS = "/api/v1/namespaces/default/events?fieldSelector=type=Warning"
RUNNING = 1


def main_processes():
    """By pod. The shell's forks have the same command line, but only it is the first process of its namespace."""
    found = {}
    for pid in pids_with("sh\0-c\0httpd -p 8080"):
        try:
            if Path(f"/proc/{pid}/status").read_text().partition("NSpid:")[2].partition("\n")[0].split()[-1] == "1":
                variables = Path(f"/proc/{pid}/environ").read_text().split("\0")
                found[next(each for each in variables if each.startswith("HOSTNAME=")).partition("=")[2]] = pid
        except OSError:
            continue
    return found


def count_running():
    with grpc.insecure_channel(f"unix://{CRI_SOCKET}") as channel:
        reply = channel.unary_unary("/runtime.v1.RuntimeService/ListContainers")(b"")
    containers = message_class("runtime.v1.ListContainersResponse").FromString(reply).containers
    return sum(each.state == RUNNING for each in containers)


def restarts(item):
    return item["status"]["containerStatuses"][0]["restartCount"]


def await_return(api, log, victims, deadline):
    """When each pod was Ready with a new container, and the longest time between leases."""
    back, renewed, renewed_at, gap = {}, None, time.monotonic(), 0
    while len(back) < len(victims) and time.monotonic() < deadline:
        time.sleep(0.5)
        latest, now = api.get(LEASE)["spec"]["renewTime"], time.monotonic()
        gap = max(gap, now - renewed_at)
        if latest != renewed:
            renewed, renewed_at = latest, now
        for name in victims - back.keys():
            at, _, item = log.seen[name][-1]
            if condition(item) and restarts(item):
                back[name] = at
    return back, gap


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kubelet", required=True)
    parser.add_argument("--pods", type=int, default=750)
    parser.add_argument("--patience", type=int, default=600, help="seconds for the pods to come back")
    options = parser.parse_args()
    api, kubelet = Api(), Kubelet(options.kubelet)
    log = PodLog(api, "default")
    kubelet.start()
    fill(api, log, options.pods)
    kubelet.stop()
    processes = main_processes()
    assert len(processes) == options.pods, f"found {len(processes)} of {options.pods} containers"
    spared = list(processes)[::10]
    victims = processes.keys() - spared
    for name in victims:
        os.kill(processes[name], signal.SIGKILL)
    wait_for(lambda: count_running() == len(spared), "the runtime to report the exits", 600, every=2)
    earlier = {each["metadata"]["name"]: each["count"] for each in api.get(WARNINGS)["items"]}

    began = time.monotonic()
    kubelet.start()
    api.call("POST", PODS, pod("critical", priorityClassName="system-node-critical"))
    back, gap = await_return(api, log, victims, began + options.patience)
    report("pods_not_back", len(victims) - len(back))
    for name, pick in {"first": min, "median": statistics.median, "last": max}.items() if back else ():
        report(f"{name}_back_s", pick(back.values()) - began)
    report("new_critical_pod_s", log.first("critical", ready, options.patience) - began)
    report("restarted_again", sum(restarts(log.seen[name][-1][2]) > 1 for name in victims))
    unready = [name for name in spared if any(at > began and not condition(item) for at, _, item in log.seen[name])]
    report("spared_made_unready", len(unready))
    report("lease_gap_s", gap)
    warnings = collections.Counter()
    for each in api.get(WARNINGS)["items"]:
        whose = "spared" if each["involvedObject"]["name"] in spared else "others"
        warnings[f"{whose}: {each['reason']}"] += each["count"] - earlier.get(each["metadata"]["name"], 0)
    kubelet.stop()
    print(json.dumps(figures | {"warnings": +warnings}))


if __name__ == "__main__":
    main()
