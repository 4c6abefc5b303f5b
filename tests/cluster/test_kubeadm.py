"""The life of one kubeadm cluster. Each test goes on from the one before."""

import os
import re

from harness.kube import condition
from nodes import GO, HERE, OURS, first, get, ready_pods, second, until

CONTROL_PLANE = "-n kube-system -l tier=control-plane"
# It wants the kernel's configuration file and modules, which say nothing about a kubelet.
PREFLIGHT = "--ignore-preflight-errors SystemVerification"


def wait_for_node(name):
    until(lambda: condition(get(f"node {name}")), f"{name} to be Ready")
    until(
        lambda: ready_pods(f"-n kube-system -l k8s-app=kube-proxy --field-selector spec.nodeName={name}"), "kube-proxy"
    )


def join(kubelet):
    second.install(kubelet)
    second.run(f"{first.run('kubeadm token create --print-join-command')} {PREFLIGHT}")
    wait_for_node("node2")


def wait_for_web(*nodes):
    """Its pods are ready on just these nodes, and the Service reaches them from both machines."""
    until(lambda: sorted(pod["spec"]["nodeName"] for pod in ready_pods("-l app=web")) == [*nodes], f"pods on {nodes}")
    ask = "for _ in {1..16}; do curl -sf -m 2 10.96.0.80 || { echo failed; break; }; done"
    for client in (first, second):
        until(lambda client=client: set(client.run(ask).split()) == {*nodes}, f"the Service, from {client.name}")


def check_logs_and_exec():
    pods = ready_pods("-l app=web")
    assert len(pods) == 2
    for pod in pods:
        name, node = pod["metadata"]["name"], pod["spec"]["nodeName"]
        assert first.run(f"kubectl logs {name}") == node
        assert first.run(f"echo typed | kubectl exec -i {name} -- cat - /tmp/index.html").split() == ["typed", node]
        assert first.attempt(f"kubectl exec {name} -- sh -c 'exit 7'").returncode == 7
        assert first.run(f"kubectl exec {name} -- sh -c 'wget -qO- $WEB_SERVICE_HOST'") in ("node1", "node2")
        for service in ("web", "web.default", "web.default.svc.cluster.local."):
            # Through the C library: BusyBox's nslookup tries no search domain on a name with a dot.
            lookup = f"kubectl exec {name} -- wget -qO- http://{service}/"
            until(lambda lookup=lookup: first.attempt(lookup).stdout.startswith("node"), f"CoreDNS to know {service}")


def api_server():
    return next(iter(ready_pods("-n kube-system -l component=kube-apiserver")), None)


def test_init_runs_the_control_plane_as_static_pods():
    first.install(OURS)
    first.run(f"kubeadm init --config {HERE}/kubeadm.yaml {PREFLIGHT}")
    wait_for_node("node1")
    until(lambda: len(ready_pods(CONTROL_PLANE)) == 4, "four ready mirror pods")
    # kubeadm's Corefile has one option that the lab's CoreDNS is too old for.
    first.run("kubectl get -n kube-system configmap coredns -o yaml | sed '/^ *disable /d' | kubectl replace -f -")
    first.run("kubectl delete -n kube-system pods -l k8s-app=kube-dns")
    until(lambda: len(ready_pods("-n kube-system -l k8s-app=kube-dns")) == 2, "CoreDNS")
    assert "Serving securely" in first.run("kubectl logs -n kube-system kube-apiserver-node1")
    assert "kubelet-client-current.pem" in first.run("cat /etc/kubernetes/kubelet.conf")


def test_a_second_node_joins_by_tls_bootstrap():
    join(OURS)
    issued = [each["spec"] for each in get("csr")["items"] if each["status"].get("certificate")]
    assert any(spec["username"].startswith("system:bootstrap:") for spec in issued)
    second.run("test ! -e /etc/kubernetes/bootstrap-kubelet.conf")
    assert "system:node:node2" in second.run("kubectl --kubeconfig /etc/kubernetes/kubelet.conf auth whoami")
    for node in (first, second):
        node.run("grep -q 'Started kubelet-rs' /var/log/kubelet.log")


def test_a_deployment_spreads_over_both_nodes_behind_a_service():
    first.run(f"kubectl apply -f {HERE}/web.yaml")
    wait_for_web("node1", "node2")


def test_logs_exec_and_lookups():
    check_logs_and_exec()


def test_a_changed_manifest_restarts_the_api_server_and_nothing_else():
    old, pods, others = api_server(), ready_pods("-l app=web"), second.tasks()
    flag = "--event-ttl=2h"
    first.run(f"sed -i '/^    - kube-apiserver$/a\\    - {flag}' /etc/kubernetes/manifests/kube-apiserver.yaml")
    new = until(
        lambda: (pod := api_server()) and flag in pod["spec"]["containers"][0]["command"] and pod, "the new pod"
    )
    assert new["status"]["containerStatuses"][0]["containerID"] != old["status"]["containerStatuses"][0]["containerID"]
    commands = first.run("cat /proc/[0-9]*/cmdline 2>/dev/null | tr '\\0' ' ' || true")
    assert re.findall(r"kube-apiserver (--\S+)", commands) == [flag]
    until(lambda: len(ready_pods(CONTROL_PLANE)) == 4, "the control plane")
    wait_for_web("node1", "node2")
    assert containers(ready_pods("-l app=web")) == containers(pods)
    assert second.tasks() == others


def containers(pods):
    return {status["containerID"] for pod in pods for status in pod["status"]["containerStatuses"]}


def mirrors():
    return {pod["metadata"]["uid"] for pod in ready_pods(CONTROL_PLANE)}


def test_drain_moves_the_pod_and_stops_its_containers():
    first.run("kubectl drain node2 --ignore-daemonsets --timeout 5m")
    assert len(second.tasks()) == 2  # kube-proxy and its sandbox
    wait_for_web("node1", "node1")


def test_reset_clears_the_node():
    second.run("kubeadm reset --force")
    first.run("kubectl delete node node2")
    assert not second.tasks()
    assert not second.run("ls -A /var/lib/kubelet")


def test_a_go_node_joins_ours():
    first.run("kubectl delete pods -n kube-system --field-selector spec.nodeName=node2 --force")
    join(GO)
    first.run("kubectl rollout restart deployment/web && kubectl rollout status deployment/web --timeout 5m")
    wait_for_web("node1", "node2")
    check_logs_and_exec()


def test_our_node_serves_a_control_plane_that_the_go_kubelet_runs():
    others, old, outdated = second.tasks(), containers(ready_pods(CONTROL_PLANE)), mirrors()
    second.run(f"{OURS} check")
    second.swap(OURS)
    first.swap(GO)  # it gives the static pods UIDs of its own, so they restart once
    until(lambda: len(containers(ready_pods(CONTROL_PLANE)) - old) == 4, "the Go kubelet's control plane")
    # It writes their statuses to the outdated mirror pods, and may replace those only at a later sync.
    until(lambda: len(mirrors() - outdated) == 4, "the Go kubelet's mirror pods")
    wait_for_web("node1", "node2")
    check_logs_and_exec()
    assert second.tasks() == others


def test_swapping_in_under_the_control_plane_restarts_nothing():
    running, before = first.tasks(), mirrors()
    first.run(f"{OURS} check")
    first.swap(OURS)
    first.run(
        'kubectl run last --image busybox:1 --overrides \'{"spec": {"nodeName": "node1"}}\' --restart Never -- true'
    )
    until(lambda: get("pod last").get("status", {}).get("phase") == "Succeeded", "a new pod to run")
    check_logs_and_exec()
    assert running <= first.tasks()
    assert mirrors() == before


def test_kubeadm_upgrades_the_cluster_by_one_release_and_no_workload_restarts():
    def versions():
        return {node["status"]["nodeInfo"]["kubeletVersion"] for node in get("nodes").get("items", ())}

    release = os.environ["UPGRADE_TO"]
    kubeadm = f"{os.environ['LAB_HOME']}/kubernetes-{release}/kubeadm"
    version, web = first.run(f"{kubeadm} version -o short"), containers(ready_pods("-l app=web"))
    # The lab has only one CoreDNS, and its pause image lacks the option that kubeadm's test Job runs it with.
    lacking = f"--skip-phases addon/coredns {PREFLIGHT},CoreDNSUnsupportedPlugins,CoreDNSMigration,CreateJob"
    first.run(f"{kubeadm} upgrade apply {version} --yes --etcd-upgrade=false {lacking}")
    second.run(f"{kubeadm} upgrade node {PREFLIGHT}")
    assert versions() == {"v1.34.3"}
    assert version in first.run("kubectl get --raw /version")

    first.run("kubectl rollout status -n kube-system daemonset/kube-proxy --timeout 5m")
    running = [node.tasks() for node in (first, second)]
    for node in (first, second):
        node.run(f"echo KUBELET_EXTRA_ARGS=--kubernetes-release={release} >/etc/default/kubelet")
        node.swap(OURS)
    until(lambda: versions() == {version}, "the nodes to report the new release")
    wait_for_web("node1", "node2")
    check_logs_and_exec()
    assert containers(ready_pods("-l app=web")) == web
    assert [node.tasks() for node in (first, second)] == running
