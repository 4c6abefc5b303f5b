#!/usr/bin/env python3
"""Hold what loads.py printed against the targets. Of repeated runs, the median counts.

usage: verdict.py FILE...
"""

import collections
import json
import statistics
import sys
from pathlib import Path

GO = "kubelet"
MOST_RATIO, MOST_MEAN, MOST_GROWTH, MOST_TURN_MS, MOST_WAIT_MS = 0.5, 0.4, 12, 100, 250
MOST_RATIO_OUTSIDE = 1.0
OUTSIDE = (
    "exec, ",
    "cp, ",
    "rotation of",
    "fsGroup",
    "stats of",
    "teardown of",
    "of 5000 keys",
    " of it",
)
"""Parts of the names of work that is mostly the kernel's, TLS or compression."""
LEAST_SECONDS = 0.3
"""Work that costs both kubelets less is mostly their idling, and does not count for the mean."""
WAITS = ("start_wait_ms", "log_wait_ms", "configmap_wait_ms", "probe_wait_ms")

runs: dict[tuple[object, ...], list[dict]] = collections.defaultdict(list)
missed: list[str] = []


def figure(name: str, work: object, *, go: bool = False, scale: float = 1, neighbour: bool = False) -> float | None:
    values = [row[name] for row in runs.get((work, go, scale, neighbour), ()) if name in row]
    return statistics.median(values) if values else None


def judged(work: str, value: float | None, most: float, digits: int) -> str:
    if value is not None and value > most:
        missed.append(work)
    return "" if value is None else f"{value:.{digits}f}{'!' if value > most else ' '}"


def main() -> None:
    steps = {}
    for row in (json.loads(line) for name in sys.argv[1:] for line in Path(name).read_text().splitlines()):
        step = row["load"], row["step"]
        # A name holds its size, so a smaller run is matched by its place.
        runs[row["work"] if row["scale"] == 1 else step, row["kubelet"] == GO, row["scale"], row["neighbour"]].append(
            row
        )
        if row["scale"] == 1:
            steps[row["work"]] = step
        if "failed" in row and row["kubelet"] != GO:
            missed.append(f"{row['work']} ({row['failed']})")
    quiet = {name: figure(name, "nothing for 10 s", neighbour=True) or 0 for name in WAITS}
    line, ratios = "{:66}" + "{:>10}" * 9, []
    print(line.format("", "Go, s", "ours, s", "ratio", "tenfold", "turn, ms", "start", "log", "ConfigMap", "probe"))
    for work, step in steps.items():
        go, ours, tenth = figure("cpu_s", work, go=True), figure("cpu_s", work), figure("cpu_s", step, scale=0.1)
        ratio = ours / go if go and ours else None
        if ratio and max(go, ours) >= LEAST_SECONDS:
            ratios.append(ratio)
        waits = {name: figure(name, work, neighbour=True) for name in WAITS}
        cells = [
            *("" if seconds is None else f"{seconds:.2f}" for seconds in (go, ours)),
            judged(work, ratio, MOST_RATIO_OUTSIDE if any(part in work for part in OUTSIDE) else MOST_RATIO, 2),
            judged(work, ours / tenth if ours and tenth else None, MOST_GROWTH, 1),
            judged(work, figure("longest_turn_cpu_ms", work, neighbour=True), MOST_TURN_MS, 0),
            *(judged(work, wait and max(wait - quiet[name], 0), MOST_WAIT_MS, 0) for name, wait in waits.items()),
        ]
        print(line.format(work[:66], *cells))
    if ratios:
        mean = judged("the mean", statistics.geometric_mean(ratios), MOST_MEAN, 2)
        print(f"The geometric mean of the {len(ratios)} that cost at least {LEAST_SECONDS} s: {mean}")
    sys.exit(f"Missed (!): {'; '.join(dict.fromkeys(missed))}" if missed else 0)


if __name__ == "__main__":
    main()
