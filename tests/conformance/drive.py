"""Inside a lab: start the kubelet, run the tests, and print the counts and each failure."""

import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

from e2e_images import push_all
from kube import NODE, Api, Kubelet, condition, wait_for

CONFORMANCE = r"\[NodeConformance\]|\[sig-(node|storage)\].*\[Conformance\]"

tools, out = Path(os.environ["LAB_HOME"], "tools"), Path(os.environ["LAB_HOME"], "out", os.environ["LAB_NAME"])
out.mkdir(parents=True, exist_ok=True)
push_all(tools)
api, kubelet = Api(), Kubelet(sys.argv[1])
kubelet.start()
wait_for(lambda: condition(api.get(f"/api/v1/nodes/{NODE}")), "the node")
options = [f"--procs={os.environ.get('LAB_JOBS', 16)}", f"--focus={(*sys.argv[2:], CONFORMANCE)[0]}", "--no-color"]
options += [f"--skip={os.environ['CONFORMANCE_SKIP']}"] if "CONFORMANCE_SKIP" in os.environ else []
options += [f"--output-dir={out}", "--json-report=report.json", "--silence-skips", "--timeout=1h"]
with (out / "ginkgo.log").open("w") as log:
    arguments = ["--provider=skeleton", "--dump-logs-on-failure=false"]
    subprocess.run([tools / "ginkgo", *options, tools / "e2e.test", "--", *arguments], stdout=log, stderr=log)
kubelet.stop()
(out / "kubelet.log").write_bytes(Kubelet.log.read_bytes())

counts: Counter[str] = Counter()
for spec in json.loads((out / "report.json").read_text())[0]["SpecReports"]:
    name, state = " ".join([*(spec["ContainerHierarchyTexts"] or ()), spec["LeafNodeText"]]), spec["State"]
    if state != "passed" and "Failure" in spec:
        print(f"{state.upper()} {name}\n    {' '.join(spec['Failure']['Message'].split())[:400]}")
    if spec["LeafNodeType"] == "It" and (state != "skipped" or "Failure" in spec):
        counts[state] += 1
print(f"{sys.argv[1]}: {', '.join(f'{count} {state}' for state, count in counts.items())}; logs are in {out}")
sys.exit(not counts["passed"] or bool(counts.keys() - {"passed", "skipped"}))
