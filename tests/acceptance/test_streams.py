"""Streams under load, and the routes that clients other than kubectl call."""

import contextlib
import json
import subprocess
from pathlib import Path

import pytest

from harness.kube import CRIO, IDLE, container, pod
from harness.machine import MIB, SLOWDOWN, eventually, listening, statuses
from harness.scrape import Metrics, token_for
from harness.websocket_client import HANDSHAKE, channels, direct, send
from harness.workloads import web

pytest_plugins = ["harness.restore"]

GROWTH = 24 * MIB


@pytest.fixture(autouse=True)
def serving(running):
    eventually(listening, "port 10250 to open")


@contextlib.contextmanager
def flat_memory(kubelet):
    """Fails if the kubelet's peak memory in the block is far above what it was at the start."""
    directory = Path(f"/proc/{kubelet.process.pid}")

    def peak():
        return int((directory / "status").read_text().partition("VmHWM:")[2].split()[0]) * 1024

    (directory / "clear_refs").write_text("5")
    before = peak()
    yield
    print(f"the peak grew by {(peak() - before) / MIB:.1f} MiB")
    assert peak() - before < GROWTH


def probed_pod(ns, script=IDLE):
    probe = {"httpGet": {"port": 8080}, "periodSeconds": 1, "timeoutSeconds": 20, "failureThreshold": 1}
    ns.start(pod("p", container(script), web("ok", name="web", readinessProbe=probe)))


def probes_passed(ns):
    return Metrics("/metrics/probes").total("prober_probe_total", namespace=ns.name, result="successful")


@pytest.mark.beyond
def test_a_gibibyte_passes_each_way_in_flat_memory(running, ns):
    probed_pod(ns)
    execute = f"kubectl -n {ns.name} exec p -c main"
    with flat_memory(running):
        for command in (
            f"{execute} -- dd if=/dev/zero bs=1M count=1024 2>/dev/null | wc -c",
            f"head -c 1G /dev/zero | {execute} -i -- sh -c 'dd of=/dev/null bs=1M iflag=fullblock 2>&1 | head -n1'",
        ):
            output = subprocess.check_output(command, shell=True, text=True, timeout=240 * SLOWDOWN)
            assert output.strip() in (str(1 << 30), "1024+0 records in")
    assert statuses(ns.get("pods", "p"))["web"]["ready"]


def test_clients_that_stop_reading_cost_no_memory_and_hold_up_no_probe(running, ns, cleanup):
    probed_pod(ns, f"yes $(seq -s '' 200) | head -c 9000000; {IDLE}")
    with flat_memory(running):
        for arguments in [("exec", "p", "-c", "main", "--", "cat", "/dev/zero"), ("logs", "-f", "p", "main")] * 3:
            client = cleanup.enter_context(
                subprocess.Popen(["kubectl", "-n", ns.name, *arguments], stdout=subprocess.PIPE)
            )
            cleanup.callback(client.kill)
            assert client.stdout.read(1)
        before = probes_passed(ns)
        eventually(lambda: probes_passed(ns) >= before + 4, "probes to go on")
        assert ns.kubectl("exec", "p", "-c", "main", "--", "echo", "alive") == "alive\n"
    assert len(client.stdout.read(8_000_000)) == 8_000_000


@pytest.fixture
def operator(cleanup, api, ns):
    return token_for(cleanup, api, ns, {"resources": ["nodes/proxy", "nodes/checkpoint"], "verbs": ["get", "create"]})


def test_exec_and_port_forward_work_over_a_websocket_straight_to_the_kubelet(ns, operator):
    probed_pod(ns)
    command = "command=sh&command=-c&command=read+x%3Becho+$x%3Becho+oh+>%262%3Bexit+5"
    with direct(operator, "GET", f"/exec/{ns.name}/p/main?input=1&output=1&error=1&{command}", HANDSHAKE) as reply:
        assert reply.status == 101
        send(reply, 0, b"hello\n")
        found = channels(reply)
    assert (found[1], found[2]) == (b"hello\n", b"oh\n")
    assert json.loads(found[3])["details"]["causes"] == [{"reason": "ExitCode", "message": "5"}]
    with direct(operator, "GET", f"/portForward/{ns.name}/p?port=8080", HANDSHAKE) as reply:
        send(reply, 0, b"GET / HTTP/1.0\r\n\r\n")
        assert channels(reply)[0].endswith(b"\r\n\r\nok\n")


@pytest.mark.beyond
def test_the_right_to_read_does_not_open_a_websocket_into_a_container(api, ns, cleanup):
    ns.start(pod("p"))
    reader = token_for(cleanup, api, ns, {"resources": ["nodes/proxy"]})
    for path in ("exec/{}/p/main?output=1&command=true", "attach/{}/p/main?output=1", "portForward/{}/p?port=80"):
        with direct(reader, "GET", f"/{path.format(ns.name)}", HANDSHAKE) as reply:
            assert reply.status == 403, path


def test_run_returns_a_commands_output_and_checkpoint_the_runtimes_answer(ns, operator):
    ns.start(pod("p"))
    with direct(operator, "POST", f"/run/{ns.name}/p/main?cmd=echo+a+b") as reply:
        assert (reply.status, reply.read()) == (200, b"a b\n")
    with direct(operator, "POST", f"/checkpoint/{ns.name}/p/main") as reply:  # the lab has no CRIU
        assert reply.status == 500 and (b"support not available" if CRIO else b"criu") in reply.read().lower()
