"""Let pods come and go on a simulated node, in waves, and compare what the agent holds after the first and the last."""

import argparse
import json
import sys
import time
from pathlib import Path

from kube import Kubelet, wait_for
from measure import PODS, SCRAPES, status_mib
from simulated import Node

MOST_GROWTH = 1.05


def scrape():
    return [Kubelet.request(path)[1] for path in (*SCRAPES, "/metrics/probes")]


def holdings(node):
    profile = Kubelet.request("/debug/pprof/goroutine?debug=1")[1]
    pages = scrape()[1:]  # last, since each route's first request adds series
    time.sleep(2)  # for those requests' connections to end
    process = Path(f"/proc/{node.agent[0]}")
    links = [str(link.readlink()) for link in (process / "fd").iterdir()]
    lines = (line.decode() for page in pages for line in page.splitlines() if not line.startswith(b"#"))
    series = {line[: line.rfind("}") + 1] or line.split()[0] for line in lines}
    return {
        "rss_mib": round(status_mib(node.agent, "VmRSS"), 1),
        "tasks": sum(int(entry.split()[0]) for entry in profile.split(b"\n\n") if b"[task " in entry),
        "sockets": sum(link.startswith("socket:") for link in links),
        "descriptors": len(links),
        "series": len(series),
    }, series


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kubelet", required=True)
    parser.add_argument("--pods", type=int, default=200, help="pods in a wave")
    parser.add_argument("--waves", type=int, default=10)
    options = parser.parse_args()
    node, rows = Node(options.kubelet), []
    for wave in range(1, options.waves + 1):
        node.fill([f"service-{wave}-{number}" for number in range(options.pods)], 600)
        scrape()
        node.call("DELETE", PODS)
        wait_for(lambda: len(node.gone) == len(node.ready), "the pods to go", 600)
        wait_for(lambda: not any(Path("/var/lib/kubelet/pods").iterdir()), "their folders to go", 600)
        if wave in (1, options.waves):
            time.sleep(65)  # every periodic job has then run, and events are sent
        rows.append(holdings(node))
        print(json.dumps({"pods": wave * options.pods} | rows[-1][0]), flush=True)
    (first, series_before), (last, series_after) = rows[0], rows[-1]
    for name in sorted(series_after - series_before):
        print(f"new series: {name}", file=sys.stderr)
    grown = [name for name in first if last[name] > first[name] * (MOST_GROWTH if name == "rss_mib" else 1)]
    sys.exit(f"grown: {', '.join(grown)}" if grown else 0)


if __name__ == "__main__":
    main()
