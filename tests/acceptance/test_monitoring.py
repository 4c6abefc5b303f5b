"""The kubelet as real monitoring and debugging tools see it. tests/tools/install provides them."""

import gzip
import os
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest
from kube import NODE, Kubelet, container, pod
from machine import bind_role, create_cluster_object, eventually, hold_memory, kubeconfig, listening, restart
from scrape import fetch, token_for

pytest_plugins = ["restore"]

ROUTES = ("/metrics", "/metrics/cadvisor", "/metrics/resource", "/metrics/probes", "/metrics/slis")
ONLY_LINT = 3
"""promtool's exit code for a page that it parsed, but whose names (the Go kubelet's) it would have chosen otherwise."""


@pytest.fixture(autouse=True)
def serving(running):
    eventually(listening, "port 10250 to open")


def tool(name):
    path = Path(os.environ["LAB_HOME"], "tools", name)
    assert path.exists(), f"{path} is missing: run tests/tools/install"
    return path


def test_promtool_parses_every_metrics_route_and_gzip_is_served_when_asked(ns):
    probe = {"exec": {"command": ["true"]}, "periodSeconds": 1}
    ns.start(pod("measured", container(readinessProbe=probe)))
    fetch("/healthz")
    for route in ROUTES:
        page = gzip.decompress(Kubelet.request(route, {"Accept-Encoding": "gzip"})[1])
        done = subprocess.run([tool("promtool"), "check", "metrics"], input=page, capture_output=True, check=False)
        assert b"# TYPE" in page and done.returncode in (0, ONLY_LINT), (route, done.stderr)
        assert b"no help text" not in done.stderr, route


def test_kubectl_top_shows_pods_through_the_real_metrics_server(api, ns, cleanup, tmp_path):
    ns.start(pod("holder", container(f"{hold_memory(50)} trap exit TERM; sleep 999 & wait")))
    token = token_for(
        cleanup,
        api,
        ns,
        {"resources": ["nodes/metrics"]},
        {"resources": ["nodes", "pods"], "verbs": ["get", "list", "watch"]},
    )
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    flags = {
        "kubeconfig": kubeconfig(tmp_path / "kubeconfig", user={"token": token}),
        "authentication-kubeconfig": os.environ["KUBECONFIG"],
        "authorization-kubeconfig": os.environ["KUBECONFIG"],
        "authentication-skip-lookup": "true",
        "authorization-always-allow-paths": "/apis*",
        "bind-address": "127.0.0.1",
        "secure-port": port,
        "cert-dir": tmp_path,
        "kubelet-insecure-tls": "true",
        "kubelet-preferred-address-types": "InternalIP",
        "kubelet-request-timeout": "8s",
        "metric-resolution": "10s",
    }
    server = subprocess.Popen([tool("metrics-server-v0.8.1"), *(f"--{name}={value}" for name, value in flags.items())])
    cleanup.callback(server.wait)
    cleanup.callback(server.kill)
    # The lab's API server has no front-proxy certificate, so what it passes on arrives as anonymous.
    rules = [{"apiGroups": ["metrics.k8s.io"], "resources": ["*"], "verbs": ["get", "list"]}]
    role = {"metadata": {"name": ns.name}, "rules": rules}
    create_cluster_object(cleanup, api, "/apis/rbac.authorization.k8s.io/v1/clusterroles", role)
    bind_role(cleanup, api, ns.name, ns.name, kind="User", name="system:anonymous")
    ns.create(
        "services", {"metadata": {"name": "metrics"}, "spec": {"type": "ExternalName", "externalName": "localhost"}}
    )
    spec = {"group": "metrics.k8s.io", "version": "v1beta1", "groupPriorityMinimum": 100, "versionPriority": 100}
    spec |= {"insecureSkipTLSVerify": True, "service": {"namespace": ns.name, "name": "metrics", "port": port}}
    service = {"metadata": {"name": "v1beta1.metrics.k8s.io"}, "spec": spec}
    create_cluster_object(cleanup, api, "/apis/apiregistration.k8s.io/v1/apiservices", service)

    def measured():
        assert server.poll() is None, "metrics-server exited"
        with api.open("GET", f"/apis/metrics.k8s.io/v1beta1/namespaces/{ns.name}/pods/holder") as reply:
            return reply.status == 200

    eventually(measured, "metrics-server to have two samples", 90)
    name, _, memory = ns.kubectl("top", "pods", "--no-headers").split()
    assert name == "holder" and 50 <= int(memory.removesuffix("Mi")) < 70
    assert ns.kubectl("top", "nodes", "--no-headers").split()[0] == NODE


@pytest.mark.parametrize(
    ("profile", "kind"), [("profile?seconds=2", "cpu"), ("heap", "inuse_space"), ("goroutine", "goroutine")]
)
def test_pprof_opens_the_profiles(profile, kind, tmp_path):
    with ThreadPoolExecutor(1) as pool:
        asking = pool.submit(fetch, f"/debug/pprof/{profile}")
        while not asking.done():
            fetch("/metrics")
    (tmp_path / "profile").write_bytes(asking.result())
    report = subprocess.check_output([tool("pprof"), "-top", "-cum", tmp_path / "profile"], text=True)
    assert f"Type: {kind}" in report and len(report.splitlines()) > 12


def test_spans_reach_an_otlp_collector(kubelet, ns, undo):
    batches = []

    def export(request, context):
        batches.append(request)
        return b""

    service = "opentelemetry.proto.collector.trace.v1.TraceService"
    handler = grpc.method_handlers_generic_handler(service, {"Export": grpc.unary_unary_rpc_method_handler(export)})
    collector = grpc.server(ThreadPoolExecutor(1), [handler])
    endpoint = f"127.0.0.1:{collector.add_insecure_port('127.0.0.1:0')}"
    collector.start()
    undo.callback(collector.stop, None)
    restart(kubelet, tracing={"endpoint": endpoint, "samplingRatePerMillion": 1_000_000})
    fetch("/pods")
    eventually(lambda: b"/pods" in b"".join(batches), "the request's span")
    ns.start(pod("traced"))
    eventually(lambda: all(name in b"".join(batches) for name in (b"syncPod", b"RunPodSandbox")), "the pod's spans")
    assert all(word in batches[0] for word in (b"service.name", b"kubelet", NODE.encode()))
