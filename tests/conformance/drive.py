"""Inside a lab: start the kubelet, run the tests, and print the counts and each failure."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import outcomes
from e2e_images import push_all
from suites import NODE_E2E, SUITES

from harness.kube import NODE, NODE_IP, Api, Kubelet, condition, wait_for

ADMINISTRATOR = ("--clusterrole=cluster-admin", "--serviceaccount=default:default")
AS_THE_NODE_SUITE_STARTS_IT = {
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "evictionHard": {"memory.available": "250Mi", "nodefs.available": "1%"},
    "evictionPressureTransitionPeriod": "30s",
    "fileCheckFrequency": "10s",
    "maxPods": 110,
    "readOnlyPort": 10255,
    "serializeImagePulls": False,
    "volumeStatsAggPeriod": "10s",
}


def keep_inside_the_lab(*paths: str) -> None:
    for path in paths:
        (own := Path(f"{os.environ['LAB_DIR']}/root{path}")).mkdir(mode=0o1777)
        subprocess.run(["mount", "--bind", own, path], check=True)


def start_as_a_unit(kubelet: Kubelet, home: Path) -> list[str]:
    """The node suite would start a control plane and a kubelet of its own. Returns the flags that give it the lab's.

    It restarts the kubelet through systemctl, and looks for the kubelet's files in the directory of its program.
    """
    kubelet.start(**AS_THE_NODE_SUITE_STARTS_IT)
    (home / "kubelet-config").symlink_to(Kubelet.config)
    (home / "kubeconfig").symlink_to(os.environ["KUBECONFIG"])
    Path("/run/kubelet.pid").write_text(str(kubelet.process.pid))
    os.environ["KUBELET_COMMAND"] = shlex.join(kubelet.process.args)
    os.environ["PATH"] = f"{Path(__file__).parent}/service:{os.environ['PATH']}"
    subprocess.run(["kubectl", "create", "clusterrolebinding", "e2e", *ADMINISTRATOR], check=True, capture_output=True)
    token = subprocess.check_output(["kubectl", "create", "token", "default", "--duration=24h"], text=True).strip()
    cluster = [f"--host=https://{NODE_IP}:6443", f"--bearer-token={token}", "--dns-domain=cluster.local"]
    return ["--start-services=false", "--prepull-images=false", f"--node-name={NODE}", *cluster]


tools = Path(os.environ["LAB_HOME"], f"e2e-{os.environ['LAB_KUBERNETES']}")
out = Path(os.environ["LAB_HOME"], "out", os.environ["LAB_NAME"])
out.mkdir(parents=True, exist_ok=True)
(out / "report.json").unlink(missing_ok=True)
push_all(tools)
suite = SUITES[os.environ.get("CONFORMANCE_SUITE", "conformance")]
api, kubelet = Api(), Kubelet(sys.argv[1])
keep_inside_the_lab("/tmp", "/mnt")
(home := Path("/run/e2e")).mkdir()
# The kernel gives a user namespace a /proc only if one with nothing mounted over it is in sight.
subprocess.run(["mount", "--mkdir", "-t", "proc", "proc", home / "proc"], check=True)
(home / suite.program).symlink_to(tools / suite.program)
if suite.program == NODE_E2E:
    arguments = start_as_a_unit(kubelet, home)
else:
    kubelet.start()
    arguments = ["--provider=skeleton"]
wait_for(lambda: condition(api.get(f"/api/v1/nodes/{NODE}")), "the node")
if os.environ.get("LAB_CONTROLLERS"):  # none is left to take away the taint that a new node gets
    api.call("PATCH", f"/api/v1/nodes/{NODE}", {"spec": {"taints": None}})
jobs = os.environ.get("LAB_JOBS", suite.jobs) if suite.jobs > 1 else 1
options = [f"--procs={jobs}", f"--focus={(*sys.argv[2:], suite.focus)[0]}", "--no-color"]
options += [f"--skip={each}" for each in (suite.skip, os.environ.get("CONFORMANCE_SKIP")) if each]
options += [f"--focus-file={suite.files}"] if suite.files else []
options += [f"--output-dir={out}", "--json-report=report.json", "--silence-skips", "--timeout=3h", "--flake-attempts=2"]
with (out / "ginkgo.log").open("w") as log:
    command = [tools / "ginkgo", *options, home / suite.program, "--", *arguments, "--dump-logs-on-failure=false"]
    subprocess.run(command, stdout=log, stderr=log)
kubelet.stop()
(out / "kubelet.log").write_bytes(Kubelet.log.read_bytes())

results = outcomes.read(out)
outcomes.show(sys.argv[1], results)
print(f"Logs are in {out}")
sys.exit(not outcomes.passed(results) or any(each.state not in ("passed", "skipped") for each in results.values()))
