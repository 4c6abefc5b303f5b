"""What is fuzzed. A target takes any bytes, excuses only the error that its callers handle, and checks the rest."""

import asyncio
import atexit
import contextlib
import functools
import itertools
import json
import os
import re
import select
import shutil
import socket
import struct
import tempfile
from pathlib import Path

import yaml

from kubelet_rs import _native
from kubelet_rs.config.errors import ConfigError
from kubelet_rs.config.kubeconfig import load_kubeconfig
from kubelet_rs.config.load import read_config
from kubelet_rs.config.settings import Config
from kubelet_rs.images.keyring import logins_for, parse_docker_config
from kubelet_rs.images.reference import parse_reference
from kubelet_rs.logs.reader import read_tail
from kubelet_rs.logs.records import Decoder, LogOptions
from kubelet_rs.model.expansion import expand
from kubelet_rs.model.resources import pod_amounts, qos_class
from kubelet_rs.pods.cri_config import build, security_context
from kubelet_rs.pods.cri_config.dns import dns_config, hosts_file
from kubelet_rs.pods.cri_config.env_files import parse_env_file
from kubelet_rs.probes.grpc_health import health_request, serving_status
from kubelet_rs.probes.http import Request
from kubelet_rs.probes.http2 import Http2Exchange
from kubelet_rs.sources.manifests import Manifest, ManifestError, parse_manifest
from kubelet_rs.transport.rpc import RpcError

ROOT = Path(__file__).parents[2]
DATA = ROOT / "tests/data"
SCRATCH = Path(tempfile.mkdtemp(prefix="fuzz-"))
atexit.register(shutil.rmtree, SCRATCH)
CONFIG = Config(hostname_override="node")
TARGETS = {}
"""By name: the function, and the inputs that it starts from."""


def target(*seeds):
    def register(function):
        TARGETS[function.__name__] = function, seeds
        return function

    return register


def written(name, data):
    """Over the old content: after a truncation to nothing, ext4 writes a file out when it is closed."""
    with open(os.open(SCRATCH / name, os.O_WRONLY | os.O_CREAT), "wb") as file:
        file.write(data)
        file.truncate()
    return str(SCRATCH / name)


def halves(data):
    cut = sum(data[:4]) % (len(data) + 1)
    return [part for part in (data[:cut], data[cut:]) if part]


MESSAGES = re.findall(r"(?m)^(\w+(?:Response|Request))\b", (ROOT / "rust/wire/cri.schema").read_text())
LABELS = {"io.kubernetes.pod.uid": "pod", "a": "b"}
CONTAINERS = _native.encode(
    "runtime.v1.ListContainersResponse",
    {"containers": [{"id": name, "state": "CONTAINER_RUNNING", "labels": LABELS} for name in "ab"]},
)
SANDBOXES = _native.encode("runtime.v1.ListPodSandboxResponse", {"items": [{"id": "s", "metadata": {"uid": "pod"}}]})


@target(*(bytes([index]) + CONTAINERS for index in range(len(MESSAGES))))
def protobuf(data):
    message, data = f"runtime.v1.{MESSAGES[sum(data[:1]) % len(MESSAGES)]}", data[1:]
    with contextlib.suppress(_native.WireError):
        assert b"".join(_native.split(data, 2)) == data
    try:
        value = _native.decode(message, data)
    except _native.WireError:
        return
    encoded = _native.encode(message, value)
    assert _native.encode(message, _native.decode(message, encoded)) == encoded


@target(SANDBOXES + b"\xff\xff" + CONTAINERS, b"\xff\xff" + CONTAINERS)
def list_diffing(data):
    sandboxes, _, containers = data.partition(b"\xff\xff")
    with contextlib.suppress(_native.WireError):
        _native.event_subject(data)
    pleg = _native.Pleg()
    pleg.relist(SANDBOXES, CONTAINERS)
    try:
        pleg.relist(sandboxes, containers)
    except _native.WireError:
        assert pleg.relist(SANDBOXES, CONTAINERS) == [], "a bad reply changes nothing"
        return
    assert pleg.relist(sandboxes, containers) == []
    pleg.relist(b"", b"")
    assert pleg.pod_uids() == []


REQUEST = Request.of({"port": 80, "path": "/"}, {}, "192.0.2.1", "probe")
LOOP = asyncio.new_event_loop()


def http1_reply(pieces):
    parser = _native.ReplyParser()
    try:
        return next(reply for piece in (*pieces, b"") if (reply := parser.feed(piece)))
    except _native.ReplyError:
        return None


class Discard:
    def is_closing(self):
        return True


async def http2_reply(data):
    reader = asyncio.StreamReader()
    reader.feed_data(data)
    reader.feed_eof()
    with contextlib.suppress(_native.ReplyError):
        return await Http2Exchange().run(REQUEST, reader, Discard())


@target(
    b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok",
    b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 500 No\r\nTransfer-Encoding: chunked\r\n\r\n2;x\r\nno\r\n0\r\nA: b\r\n\r\n",
    b"HTTP/1.0 302 Found\r\nLocation: https://user@192.0.2.1:8443/a/../b?c#d\r\n\r\n",
    b"/health%20z?verbose#x",
    bytes.fromhex("000000040000000000 000001010400000001 88 000002000100000001 6f6b"),
)
def probe_replies(data):
    if data.startswith(b"\0"):
        reply = LOOP.run_until_complete(http2_reply(data))
    else:
        reply = http1_reply([data] if data else [])
        assert reply == http1_reply(halves(data)), "it matters how the bytes arrive"
    requests = [Request.of({"port": 80, "path": data.decode(errors="replace")}, {}, "192.0.2.1", "probe")]
    if reply and reply[1]:
        with contextlib.suppress(_native.ReplyError):
            requests.append(REQUEST.follow(reply[1]))
    assert not reply or len(reply[2]) <= _native.MAX_BODY
    for request in filter(None, requests):
        assert request.host == REQUEST.host and request.encode().count(b"\n") == len(request.headers) + 3
        assert request.without("Authorization").headers == REQUEST.headers  # which a login in the path gives


@functools.cache
def grpc_ends():
    return socket.create_server(("127.0.0.1", 0)), _native.Exchanges(), health_request("pod", "probe", "")


NUMBERS = itertools.count()


@target(
    bytes.fromhex("000000040000000000 000001010400000001 88 000007000000000001 00000000020801 00000f010500000001 000b")
    + b"grpc-status\x010",
    bytes.fromhex("000008060000000000 0000000000000000 000004030000000001 00000007"),
)
def grpc_replies(data):
    """Through a real socket, since the probes' thread gathers the frames."""
    server, exchanges, request = grpc_ends()
    exchanges.begin([(next(NUMBERS), _native.Question(*server.getsockname(), request, 60))])
    with server.accept()[0] as peer:
        peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))  # leaves no port waiting
        with contextlib.suppress(OSError):  # the probe has heard enough
            peer.sendall(data)
            peer.shutdown(socket.SHUT_WR)
        while not (answers := exchanges.answers()):
            select.select([exchanges], [], [])
    ((_, answer, _),) = answers
    assert not isinstance(answer, OSError) and answer is not None
    with contextlib.suppress(RpcError):
        serving_status(b"" if isinstance(answer, Exception) else answer[2])


@target(
    b"2026-01-02T03:04:05.123456789Z stdout P one\n2026-01-02T03:04:05.2+01:00 stderr F two\n",
    b'{"log":"three\\n","stream":"stdout","time":"2026-01-02T03:04:05Z"}\n',
)
def log_records(data):
    for options in (LogOptions(), LogOptions(timestamps=True, since=1.0, limit=100, stream=b"stdout")):
        whole, parted = Decoder(options), Decoder(options)
        text = whole.feed(data) + whole.end_of_file()
        assert text == b"".join(map(parted.feed, halves(data))) + parted.end_of_file()
        assert len(text) <= (options.limit or len(data))
    assert len(read_tail(written("0.log", data), 2, 100)) <= 100


V1_FILES = {
    "cpuacct.usage": b"12\n",
    "cpuacct.stat": b"user 1\nsystem 2\n",
    "cpu.shares": b"1024\n",
    "cpu.cfs_quota_us": b"-1\n",
    "cpu.cfs_period_us": b"100000\n",
    "memory.usage_in_bytes": b"4096\n",
    "memory.limit_in_bytes": b"9223372036854771712\n",
    "memory.memsw.limit_in_bytes": b"8192\n",
    "memory.oom_control": b"oom_kill 1\n",
    "blkio.throttle.io_service_bytes_recursive": b"254:0 Read 1\n254:0 Write 2\nTotal 3\n",
    "blkio.throttle.io_serviced_recursive": b"254:0 Read 1\nTotal 1\n",
}
CGROUP_FILES = {
    **{f"pod/{path.name}": path.read_bytes() for path in sorted(next(DATA.glob("cgroup-v2/**/*.scope")).iterdir())},
    **{f"pod/{name}": text for name, text in V1_FILES.items()},
    "pod/cgroup.procs": b"7\n",
    "proc/meminfo": (DATA / "cgroup-v2/proc/meminfo").read_bytes(),
    "proc/stat": (DATA / "cgroup-v2/proc/stat").read_bytes(),
    "proc/diskstats": b" 254 0 vda 1 2 3 4 5 6 7 8 9 10 11\n",
    "proc/7/limits": b"Limit Soft\nMax open files            1024                 4096                 files\n",
    "proc/7/net/dev": b"Inter-|\n face |\n  eth0: 1612 20 1 2 0 0 0 0 682 9 3 4 0 0 0 0\n",
}
for name, text in CGROUP_FILES.items():
    (SCRATCH / name).parent.mkdir(parents=True, exist_ok=True)
    written(name, text)
MOUNTS = dict.fromkeys(("memory", "cpu", "cpuacct", "pids", "blkio"), str(SCRATCH))


@target(*(bytes([2 * at + v2]) + text for at, text in enumerate(CGROUP_FILES.values()) for v2 in (0, 1)))
def cgroup_files(data):
    at, v2 = divmod(sum(data[:1]), 2)
    name = list(CGROUP_FILES)[at % len(CGROUP_FILES)]
    reader = _native.CgroupReader(bool(v2), MOUNTS, f"{SCRATCH}/proc")
    cgroups = [_native.Cgroup(role, "/pod", 0) for role in ("root", "sandbox", "container")]
    reader.note_cpu(cgroups)
    written(name, data[1:])
    for entry in filter(None, reader.summarize(cgroups, "now", True)):
        json.loads(b"{%s}" % entry[0])
    reader.resource_metrics(cgroups, {}).decode()
    b"".join(reader.cadvisor_metrics(cgroups, {})).decode()
    written(name, CGROUP_FILES[name])


MANIFEST = b"""
apiVersion: v1
kind: Pod
metadata: {name: web, labels: &labels {a: b}, annotations: {<<: *labels}}
spec:
  hostname: web
  hostAliases: [{ip: 192.0.2.1, hostnames: [a]}]
  dnsConfig: {options: [{name: ndots, value: "2"}], searches: [a.test]}
  resources: {limits: {memory: 1Gi}}
  securityContext: {fsGroup: 1, sysctls: [{name: a/b, value: "1"}], seccompProfile: {type: RuntimeDefault}}
  volumes: [{name: data}, {name: host, hostPath: {path: /etc}}]
  containers:
  - name: main
    image: busybox:1
    command: [sh, $(A)]
    env: [{name: A, value: b}]
    ports: [{containerPort: 80}]
    resources: {limits: {cpu: 0.5}}
    securityContext: {runAsUser: 1, appArmorProfile: {type: Unconfined}, capabilities: {add: [CHOWN]}}
    livenessProbe: {httpGet: {port: 80}}
    volumeMounts: [{name: data, mountPath: /data}]
"""


@target(MANIFEST, json.dumps(yaml.safe_load(MANIFEST)).encode(), b"{kind: PodList, apiVersion: v1, items: [{}]}")
def manifests(data):
    """What is taken must also be fit to be stored, and to be turned into requests."""
    try:
        documents = parse_manifest(data, "fuzz", "http", CONFIG)
    except ManifestError:
        return
    for manifest in (Manifest("fuzz", document) for document in documents):
        pod = manifest.pod("http", manifest.digest)
        pod_amounts(pod, "requests"), qos_class(pod), hosts_file(pod, "local", ["192.0.2.1"], "")
        with contextlib.suppress(ValueError):
            options = security_context.namespaces(pod, None)
            linux = {"security_context": security_context.sandbox_security(pod, options)}
            sandbox = build.sandbox_config(pod, CONFIG, 0, dns_config(pod, CONFIG, "", [])[0], linux)
            _native.encode("runtime.v1.PodSandboxConfig", sandbox)
            for container in pod["spec"]["containers"]:
                config = build.container_config(pod, container, 0, {})
                image = security_context.Image("id", 1, "")
                security = security_context.container_security(pod, container, image, CONFIG, options, ())
                _native.encode("runtime.v1.ContainerConfig", config | {"linux": {"security_context": security}})


HEADER = b"apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"
SETTINGS = json.loads((DATA / "config/configz-file.json").read_text())
SETTINGS = SETTINGS.get("kubeletconfig", SETTINGS)
KUBECONFIG = b"""K
current-context: c
contexts: [{name: c, context: {cluster: k, user: u}}]
clusters: [{name: k, cluster: {server: "https://a.test:6443", certificate-authority-data: YQ==, proxy-url: "b.test"}}]
users:
- name: u
  user: {as: x, exec: {apiVersion: client.authentication.k8s.io/v1, command: ./get, provideClusterInfo: true}}
"""


@target(
    *(b"C" + json.dumps({key: value})[1:-1].encode() for key, value in SETTINGS.items()),
    b"DevictionSoft: {memory.available: 5%}\nevictionSoftGracePeriod: {memory.available: 1m}\nlogging: null",
    b"F--node-labels=a/b=c --register-with-taints=a=b:NoSchedule --reserved-memory=0:memory=1Gi --node-ip=::1 -v2",
    b"F--reserved-cpus=0-3 --eviction-hard=nodefs.available<1Gi --feature-gates=AllBeta=true --qos-reserved=memory=5%",
    KUBECONFIG,
)
def configuration(data):
    """The first byte says what the rest is: a kubeconfig, flags, a drop-in or the main file."""
    kind, data = data[:1], data[1:]
    with contextlib.suppress(ConfigError):
        if kind == b"K":
            load_kubeconfig(written("kubeconfig", data))
            return
        if kind == b"F":
            flags = [word for word in os.fsdecode(data).replace("\0", " ").split(" ") if "config" not in word]
        else:
            path = written("kubelet.conf", HEADER + data)
            flags = [f"--config-dir={SCRATCH}/drop-ins"] if kind == b"D" else [f"--config={path}"]
        json.dumps(read_config([*flags, f"--root-dir={SCRATCH}"], lambda *_, **__: None).configz())


(SCRATCH / "drop-ins").mkdir()
(SCRATCH / "drop-ins/a.conf").symlink_to(SCRATCH / "kubelet.conf")


@target(b"# note\nA='one'\n  B='two\nlines' # more\nC= nothing\r\nD='$(A) $$(B) $(E'\n")
def env_files(data):
    text = data.decode(errors="surrogateescape")
    values, fault = parse_env_file(text)
    assert not fault or re.fullmatch(r"line \d+ is not of the form NAME='value'", fault), "it quotes the file"
    assert sum(map(len, (*values, *values.values()))) <= len(text)
    with contextlib.suppress(ValueError):
        assert len(expand(text, values, 1 << 18)) <= 1 << 18


@target(
    b'registry.test:5000/a/b:1\n{"auths": {"https://*.test:5000/v2/a": {"auth": "YTpi", "email": "c"}}}',
    b"a@sha256:" + b"0" * 64 + b'\n{"index.docker.io": {"username": "a", "password": "b"}}',
)
def pull_secrets(data):
    image, _, document = data.partition(b"\n")
    repository = "docker.io/library/busybox"
    with contextlib.suppress(ValueError):
        repository = parse_reference(image.decode()).repository
    for legacy in (False, True):
        try:
            entries = parse_docker_config(document, legacy)
        except ValueError:
            continue
        for login in logins_for(entries, repository):
            _native.encode("runtime.v1.AuthConfig", {"username": login.username, "password": login.password})
