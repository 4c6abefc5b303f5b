"""Draw what grow.py printed. usage: plot.py GO.jsonl OURS.jsonl PICTURE"""

import json
import sys
from pathlib import Path

from matplotlib import pyplot, ticker

PANELS = {
    "quiet_agent_millicores": "Steady CPU, millicores",
    "rss_mib": "Memory (RSS), MiB",
    "start_p50_ms": "Pod created to Ready, ms",
}

pyplot.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9}
figure, panels = pyplot.subplots(1, len(PANELS), figsize=(9.6, 3.1), layout="constrained")
for path, label, colour in zip(sys.argv[1:3], ("Go kubelet", "kubelet-rs"), ("#777777", "#c2410c"), strict=True):
    rows = [json.loads(line) for line in Path(path).read_text().splitlines()]
    for panel, name in zip(panels, PANELS, strict=True):
        panel.loglog([row["pods"] for row in rows], [row[name] for row in rows], "o-", color=colour, label=label)
for panel, title in zip(panels, PANELS.values(), strict=True):
    panel.set(title=title, xlabel="Pods, on a simulated runtime")
    panel.set_xticks([row["pods"] for row in rows])
    panel.yaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
    panel.minorticks_off()
    panel.grid(color="#eeeeee")
    for axis in (panel.xaxis, panel.yaxis):
        axis.set_major_formatter("{x:,.0f}")
panels[0].legend(frameon=False)
figure.savefig(sys.argv[3], metadata={"Date": None, "Creator": None} if sys.argv[3].endswith(".svg") else None)
