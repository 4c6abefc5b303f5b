"""A node with cgroup v2 and systemd. The tests that disturb it most come last."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from harness.guest import CGROUPS, SWAP_MIB, burstable, files, guaranteed, run, scope_of, slice_of, unit_properties
from harness.kube import IDLE, Kubelet, condition, container, pod, wait_for
from harness.machine import (
    LEASE_PATH,
    MIB,
    NODE_PATH,
    POD_DIRECTORIES,
    alive,
    assert_released,
    conditions,
    eventually,
    healthy,
    hold_memory,
    holds,
    identities,
    kill_container,
    node_until,
    restarted,
    statuses,
    total_memory,
)
from harness.scrape import Metrics, fetch, pod_stats
from harness.workloads import ended, lines, sharing

LIMITS = ("cpu.weight", "cpu.max", "memory.max", "memory.swap.max", "memory.oom.group", "pids.max", "hugetlb.2MB.max")
PODS = CGROUPS / "kubepods.slice"
BOTH = pytest.mark.parametrize("command", [None, "kubelet"], ids=["ours", "go"])


def oom_score(item):
    pid = (scope_of(item) / "cgroup.procs").read_text().split()[0]
    return int(Path(f"/proc/{pid}/oom_score_adj").read_text())


def settings_of(item):
    return {"pod": files(slice_of(item), *LIMITS), "main": files(scope_of(item), *LIMITS), "oom": oom_score(item)}


def remove(space, *items):
    for item in items:
        space.api.call("DELETE", f"{space.path}/pods/{item['metadata']['name']}?gracePeriodSeconds=1")
    for item in items:
        space.gone(item["metadata"]["name"])
    assert_released(*items)
    eventually(lambda: not any(slice_of(item).exists() for item in items), "the slices to go")


def assert_limits(residents):
    names = ("cpu.weight", "cpu.max", "cpu.max.burst", "memory.max", "pids.max", "hugetlb.2MB.max")
    expected = {
        "guaranteed": ["20", "50000 100000", "0", str(64 * MIB), "100", str(4 * MIB)],
        "burstable": ["4", "34000 100000", "16650", str(128 * MIB), "100", "0"],  # systemd knows whole percents
    }
    for name, item in residents.items():
        wanted, found = dict(zip(names, expected[name], strict=True)), files(slice_of(item), *names)
        assert found == wanted
        assert (slice_of(item) / "hugetlb.2MB.rsvd.max").read_text().strip() == wanted["hugetlb.2MB.max"]
        own = ("cpu.max", "cpu.max.burst", "memory.max", "hugetlb.2MB.max")
        assert files(scope_of(item), *own) == {key: wanted[key] for key in own}


@pytest.mark.short
def test_pods_get_slices_with_their_limits(residents):
    assert_limits(residents)
    assert unit_properties(slice_of(residents["guaranteed"]).name, "ActiveState", "MemoryMax", "TasksMax") == {
        "ActiveState": "active",
        "MemoryMax": str(64 * MIB),
        "TasksMax": "100",
    }


@pytest.mark.short
def test_reservations_bound_all_pods_together(residents):
    most_pids = min(int(Path(f"/proc/sys/kernel/{name}").read_text()) for name in ("pid_max", "threads-max"))
    assert files(PODS, "memory.max", "pids.max", "hugetlb.2MB.max") == {
        "memory.max": str(total_memory() - 256 * MIB),
        "pids.max": str(most_pids - 1000),
        "hugetlb.2MB.max": str(16 * MIB),
    }
    assert files(PODS / "kubepods-besteffort.slice", "cpu.weight") == {"cpu.weight": "1"}
    eventually(
        lambda: files(PODS / "kubepods-burstable.slice", "cpu.weight")["cpu.weight"] == "4", "the class's weight"
    )


@pytest.mark.short
def test_swap_and_oom_scores_follow_the_class(residents):
    swap = {name: int((scope_of(item) / "memory.swap.max").read_text()) for name, item in residents.items()}
    assert swap == {"guaranteed": 0, "burstable": pytest.approx(64 * MIB / total_memory() * SWAP_MIB * MIB, abs=8192)}
    scores = {name: oom_score(item) for name, item in residents.items()}
    assert scores == {"guaranteed": -997, "burstable": 1000 - 1000 * 64 * MIB // total_memory()}
    agent = unit_properties("kubelet", "MainPID")["MainPID"]
    assert Path(f"/proc/{agent}/oom_score_adj").read_text() == "-999\n"


@pytest.mark.short
def test_a_huge_pages_volume_is_hugetlbfs(residents, api):
    assert api.get(NODE_PATH)["status"]["allocatable"]["hugepages-2Mi"] == "16Mi"
    directory = POD_DIRECTORIES / residents["guaranteed"]["metadata"]["uid"] / "volumes/kubernetes.io~empty-dir/huge"
    (mount,) = [line.split() for line in lines(Path("/proc/self/mounts")) if f" {directory} " in line]
    assert (mount[2], "pagesize=2M" in mount[3]) == ("hugetlbfs", True)


@pytest.mark.short
def test_statistics_are_the_kernels(residents):
    item = residents["burstable"]
    scope = scope_of(item)

    def reported():
        found = pod_stats(item).get("containers", [{}])[0]
        return found.get("memory", {}).get("rssBytes", 0) > 20 * MIB and found

    found = eventually(reported, "the container's memory to be counted")
    used = int((scope / "cpu.stat").read_text().split()[1]) * 1000
    assert found["memory"]["usageBytes"] == pytest.approx(int((scope / "memory.current").read_text()), abs=MIB)
    assert found["memory"]["availableBytes"] == 128 * MIB - found["memory"]["workingSetBytes"]
    assert 0.5 * used < found["cpu"]["usageCoreNanoSeconds"] <= used
    assert found["swap"]["swapAvailableBytes"] == int((scope / "memory.swap.max").read_text())
    assert found["cpu"]["psi"]["some"]["total"] > 0
    node = json.loads(fetch("/stats/summary"))["node"]
    assert 20 * MIB < node["memory"]["workingSetBytes"] < total_memory()
    assert {"kubelet", "pods"} <= {each["name"] for each in node["systemContainers"]}
    sample = Metrics("/metrics/cadvisor").one("container_spec_memory_limit_bytes", pod="burstable", container="main")
    assert (sample.value, sample.labels["id"]) == (128 * MIB, f"/{scope.relative_to(CGROUPS)}")


@pytest.mark.short
def test_going_over_the_memory_limit_kills_the_whole_container_and_no_other(residents, space):
    hog = container(f"sleep 1; dd if=/dev/zero of=/dev/null bs=64M count=1; {IDLE}")
    hog["resources"] = {"limits": {"memory": "32Mi"}}
    done = space.finish(pod("hog", hog, hostNetwork=True))
    end = statuses(done)["main"]["state"]["terminated"]
    assert (done["status"]["phase"], end["reason"], end["exitCode"]) == ("Failed", "OOMKilled", 137)
    assert all(identities(space.get("pods", name)) == identities(item) for name, item in residents.items())
    remove(space, done)


def test_limits_on_disk_io_hold_below_the_nodes_ceiling_and_follow_the_annotation(agent, space, tmp_path):
    """Only the limits are asserted: a throttled transfer cannot end sooner, however slow the machine."""
    agent.start(flags=["--pod-io-max-limits=read-bytes=2Mi"])
    script = "for o in 'if=/dev/zero of=/disk/f oflag' 'if=/disk/f of=/dev/null iflag'; do cut -d' ' -f1 /proc/uptime;"
    script += "dd $o=direct bs=256k count=48 2>/dev/null; done; cut -d' ' -f1 /proc/uptime"
    main = container(f"({script}) >/shared/times; {IDLE}", volumeMounts=[{"name": "disk", "mountPath": "/disk"}])
    item = sharing(tmp_path, pod("throttled", main, volumes=[{"name": "disk", "emptyDir": {}}], hostNetwork=True))
    item["metadata"]["annotations"] = {"kubelet-rs/io-limits": "write-bytes=1Mi,read-bytes=1Gi,write-ops=100"}
    space.create("pods", item)
    item = space.until("throttled", condition, "the pod to be ready", 90)

    def limits():
        return (slice_of(item) / "io.max").read_text().split()[1:]

    assert limits() == [f"rbps={2 * MIB}", f"wbps={MIB}", "riops=max", "wiops=100"]
    eventually(lambda: len(lines(tmp_path / "times")) == 3, "12 MiB to be written and read", 90)
    began, written, read = map(float, lines(tmp_path / "times"))
    print(f"wrote {12 / (written - began):.2f} MiB/s, read {12 / (read - written):.2f} MiB/s")
    assert 12 / (written - began) < 1.1 and 12 / (read - written) < 2.2
    assert "IOLimitsLowered" in space.event_reasons("throttled")
    space.patch("pods", "throttled", {"metadata": {"annotations": {"kubelet-rs/io-limits": "write-bytes=lots"}}})
    eventually(lambda: "InvalidIOLimits" in space.event_reasons("throttled"), "an event")
    run("systemctl", "daemon-reload")
    assert limits()[1] == f"wbps={MIB}"
    space.patch("pods", "throttled", {"metadata": {"annotations": {"kubelet-rs/io-limits": None}}})
    eventually(
        lambda: limits() == [f"rbps={2 * MIB}", "wbps=max", "riops=max", "wiops=max"], "only the ceiling to hold"
    )
    remove(space, item)


def test_an_oom_kill_of_a_child_is_an_event_on_cgroup_v2(agent, space):
    agent.start(singleProcessOOMKill=True)
    greedy = container(
        f"dd if=/dev/zero of=/dev/null bs=100M count=1; {IDLE}", resources={"limits": {"memory": "32Mi"}}
    )
    space.create("pods", pod("child", greedy, hostNetwork=True))
    eventually(lambda: "OOMKilled" in space.event_reasons("child"), "the event", 90)
    item = space.until("child", condition, "the pod to be ready")
    assert restarted(0)(item)
    remove(space, item)


def test_a_system_oom_kill_is_an_event_on_the_node(agent, api):
    script = (
        "open('/proc/self/oom_score_adj', 'w').write('1000'); held = b'x' * (200 << 20); print(flush=True); input()"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as victim:
        victim.stdout.readline()
        Path("/proc/sysrq-trigger").write_text("f")
        assert victim.wait(60) == -signal.SIGKILL
    found = eventually(lambda: api.call("GET", "/api/v1/events?fieldSelector=reason=SystemOOM")["items"], "the event")
    assert [event["message"].rpartition("pid: ")[2] for event in found] == [str(victim.pid)]


def test_the_watchdog_replaces_a_frozen_agent_and_only_that(residents, space):
    records = [alive(item) for item in residents.values()]

    sign = "WatchdogTimestampMonotonic"

    def state():  # asked seldom, since each answer takes a second of the guest's only CPU
        return unit_properties("kubelet", "MainPID", "NRestarts", "ActiveState", sign)

    before = state()
    wait_for(lambda: state()[sign] != before[sign], "a sign of life", every=3)
    assert state()["NRestarts"] == "0"
    os.kill(int(before["MainPID"]), signal.SIGSTOP)
    wait_for(
        lambda: {"NRestarts": "1", "ActiveState": "active"}.items() <= state().items(), "a new agent", 90, every=10
    )
    holds(lambda: [alive(item) for item in residents.values()] == records, "the same containers", 5)
    assert_limits(residents)


@contextlib.contextmanager
def clock_ahead(seconds):
    time.clock_settime(time.CLOCK_REALTIME, time.time() + seconds)
    try:
        yield
    finally:
        time.clock_settime(time.CLOCK_REALTIME, time.time() - seconds)


def test_steps_of_the_clock_disturb_no_pod(residents, space, api):
    def renewed():
        last = api.get(LEASE_PATH)["spec"]["renewTime"]
        eventually(lambda: api.get(LEASE_PATH)["spec"]["renewTime"] != last, "the lease to be renewed")

    with clock_ahead(86400):
        item = space.start(pod("ahead", hostNetwork=True))
        kill_container(item)
        space.until("ahead", restarted(1), "a restart")
        renewed()
    renewed()
    kill_container(item)  # its runs now lie in the future
    after = space.until("ahead", restarted(2), "a restart after the step back")
    assert statuses(after)["main"]["containerID"].endswith(alive(item)[1].id)
    assert healthy(api.get(NODE_PATH))
    for name, before in residents.items():
        now = space.get("pods", name)
        assert (identities(now), conditions(now)["Ready"]) == (identities(before), conditions(before)["Ready"])
    remove(space, after)


def test_the_go_kubelet_takes_over_and_hands_back(agent, residents, space):
    """Each adopts the other's pods, and both give the same pod the same settings."""

    def snapshot(*items):
        return [(identities(space.get("pods", i["metadata"]["name"])), alive(i), settings_of(i)) for i in items]

    ours = list(residents.values())
    before = snapshot(*ours)
    agent.start("kubelet")
    twins = [guaranteed("go-guaranteed"), burstable("go-burstable")]
    twins[0]["spec"]["containers"][0]["resources"]["limits"]["cpu"] = "200m"  # the node has one CPU
    for twin in twins:
        space.create("pods", twin)
    theirs = [space.until(twin["metadata"]["name"], condition, "the Go kubelet's pod", 120) for twin in twins]
    assert snapshot(*ours) == before
    assert settings_of(theirs[1]) == settings_of(ours[1])

    before = snapshot(*ours, *theirs)
    agent.start()
    witness = space.start(pod("witness", hostNetwork=True))
    assert snapshot(*ours, *theirs) == before
    remove(space, witness, *theirs)


@pytest.mark.since(37)
def test_memory_qos_protects_and_throttles_as_under_the_go_kubelet(agent, space):
    names = ("memory.min", "memory.low", "memory.high")
    whole = pod("whole", resources={"requests": {"memory": "32Mi"}, "limits": {"memory": "96Mi"}}, hostNetwork=True)
    certain = pod("certain", container(resources={"limits": {"cpu": "100m", "memory": "64Mi"}}), hostNetwork=True)

    def settings_under(command, prefix):
        agent.start(command, memoryReservationPolicy="TieredReservation", memoryThrottlingFactor=0.5)
        wanted = [
            item | {"metadata": {"name": f"{prefix}-{at}"}} for at, item in enumerate((certain, burstable(""), whole))
        ]
        created = [space.create("pods", item)["metadata"]["name"] for item in wanted]
        items = [space.until(name, condition, "the pod to be ready", 120) for name in created]
        found = [[list(files(place(item), *names).values()) for place in (slice_of, scope_of)] for item in items]
        remove(space, *items)
        return found

    ours = settings_under(None, "qos")
    assert ours[0] == [[str(64 * MIB), "0", "max"]] * 2
    assert ours[1] == [["0", str(64 * MIB), "max"], ["0", str(64 * MIB), str(96 * MIB)]]
    assert ours == settings_under("kubelet", "go-qos")


def test_limits_outlast_a_reload_of_systemd(residents):
    """After the comparison with the Go kubelet, since a reload clears the memory.oom.group that runc has set."""
    run("systemctl", "daemon-reload")
    assert_limits(residents)


def test_a_resize_reaches_the_slice_and_the_scope_and_outlasts_a_reload(agent, space):
    """The kernel refuses a quota below the burst in force, which here is so on the way down."""
    item = burstable("resized")
    item["metadata"]["annotations"] = {"kubelet-rs/cpu-burst-percent": "50"}
    item = space.start(item)
    for millis, mib, percent in ((600, 256, 50), (300, 96, 50), (120, 80, 0)):
        if not percent:
            space.patch("pods", "resized", {"metadata": {"annotations": None}})
        limits = {"cpu": f"{millis}m", "memory": f"{mib}Mi"}
        space.patch(
            "pods", "resized/resize", {"spec": {"containers": [{"name": "main", "resources": {"limits": limits}}]}}
        )
        after = space.until(
            "resized", lambda now, limits=limits: statuses(now)["main"]["resources"]["limits"] == limits, "the new size"
        )
        wanted = {"cpu.max": f"{millis}00 100000", "cpu.max.burst": str(millis * percent), "memory.max": str(mib * MIB)}
        eventually(lambda wanted=wanted: files(slice_of(item), *wanted) == wanted, "the slice to follow")
        run("systemctl", "daemon-reload")
        assert files(slice_of(item), *wanted) == files(scope_of(item), *wanted) == wanted
    assert identities(after) == identities(item)
    remove(space, after)


def test_pods_in_user_namespaces_keep_their_own_ids_and_volumes_across_takeovers(agent, space):
    def isolated(name):
        mounts = [{"name": "data", "mountPath": "/data"}, {"name": "secret", "mountPath": "/secret"}]
        note = "echo $(cat /proc/self/uid_map /secret/key) $(stat -Lc %u /secret/key /data/runs) >>/data/runs"
        volumes = [{"name": "data", "emptyDir": {}}, {"name": "secret", "secret": {"secretName": "private"}}]
        volumes[1]["secret"]["defaultMode"] = 0o400
        main = container(f"touch /data/runs; {note}; {IDLE}", volumeMounts=mounts)
        space.create("pods", pod(name, main, volumes=volumes, hostUsers=False))
        return space.until(name, condition, "the pod to be ready", 120)

    def host_id(item, runs):
        """Who the pod's root is on the node. Each of its runs must have been that user, and owned its files."""
        pid = (scope_of(item) / "cgroup.procs").read_text().split()[0]
        user = Path(f"/proc/{pid}").stat().st_uid
        notes = POD_DIRECTORIES / item["metadata"]["uid"] / "volumes/kubernetes.io~empty-dir/data/runs"
        eventually(lambda: len(lines(notes)) == runs, "the container's note")
        assert (lines(notes), notes.stat().st_uid) == ([f"0 {user} 65536 value 0 0"] * runs, 0)
        return user

    def run_again(item):
        assert identities(space.get("pods", item["metadata"]["name"])) == identities(item)
        kill_container(item)
        return space.until(item["metadata"]["name"], restarted(1), "a restart", 120)

    space.create("secrets", {"metadata": {"name": "private"}, "stringData": {"key": "value"}})
    ours = isolated("ours")
    users = [host_id(ours, 1)]
    agent.start("kubelet")
    theirs = isolated("theirs")
    users.append(host_id(theirs, 1))
    ours = run_again(ours)
    agent.start()
    third = isolated("third")
    theirs = run_again(theirs)
    assert [host_id(ours, 2), host_id(theirs, 2)] == users
    assert len({0, *users, host_id(third, 1)}) == 4
    remove(space, ours, theirs, third)


@BOTH
def test_a_resize_may_not_change_a_running_containers_share_of_swap(agent, space, command):
    agent.start(command)
    item = space.start(burstable(name := f"swapper-{command or 'ours'}"))
    change = {"name": "main", "resources": {"requests": {"memory": "96Mi"}}}
    space.patch("pods", f"{name}/resize", {"spec": {"containers": [change]}})
    refused = space.until(name, lambda now: "PodResizePending" in conditions(now), "an answer")
    answer = conditions(refused)["PodResizePending"]
    assert answer["reason"] == "Infeasible" and "swap" in answer["message"]
    remove(space, item)


@BOTH
def test_a_query_reads_a_units_entries_from_the_journal(agent, command):
    agent.start(command, enableSystemLogQuery=True)
    unit = f"talker-{command or 'ours'}"
    run("systemd-run", f"--unit={unit}", "--remain-after-exit", "sh", "-c", "echo word one; echo word two; sleep 5")

    def words(options=""):
        text = fetch(f"/logs/?query={unit}{options}").decode()
        return re.findall(r"^\w{3} \d\d [\d:.]{15} \S+ sh\[\d+\]: word (\w+)$", text, re.MULTILINE)

    eventually(lambda: words() == ["one", "two"], "the entries")
    assert words("&tailLines=1") == words("&pattern=tw.%24") == ["two"]
    assert words("&boot=0&sinceTime=2001-01-01T00:00:00Z&untilTime=2099-01-01T00:00:00Z") == ["one", "two"]
    assert words("&sinceTime=2099-01-01T00:00:00Z") == words("&untilTime=2001-01-01T00:00:00Z") == []


@BOTH
@pytest.mark.since(37)
def test_memory_that_is_set_aside_for_huge_pages_is_not_available(agent, api, command):
    """The grace period never ends, so the pressure shows and no pod goes."""
    soft = {"evictionSoftGracePeriod": {"memory.available": "1h"}, "evictionPressureTransitionPeriod": "1s"}
    free = json.loads(fetch("/stats/summary"))["node"]["memory"]["availableBytes"]
    soft["evictionSoft"] = {"memory.available": str(free - 250 * MIB)}
    pages = Path("/proc/sys/vm/nr_hugepages")
    before = pages.read_text()
    try:
        pages.write_text(str(int(before) + 250))
        agent.start(command, **soft)
        node_until(api, lambda node: condition(node, "MemoryPressure"), "memory pressure", 90)
        agent.start(command, **soft, featureGates={"HugepageAwareEviction": False})
        node_until(api, healthy, "no pressure")
        assert json.loads(fetch("/stats/summary"))["node"]["memory"]["availableBytes"] > free - 250 * MIB
    finally:
        pages.write_text(before)


def test_a_pod_that_makes_memory_short_is_evicted_and_no_other(agent, residents, space, api):
    free = json.loads(fetch("/stats/summary"))["node"]["memory"]["availableBytes"]
    agent.start(evictionHard={"memory.available": str(free - 300 * MIB)})
    space.create("pods", pod("grower", container(f"{hold_memory(600)} {IDLE}"), hostNetwork=True))
    done = space.until("grower", ended, "an eviction", 120)
    assert done["status"]["reason"] == "Evicted" and "low on resource: memory" in done["status"]["message"]
    assert all(len(alive(item)) == 2 for item in residents.values())
    remove(space, done)


@pytest.fixture
def power_off():
    """Asks logind for a shutdown. The target that it then starts only makes the returned file, holding the time."""
    units, mark = Path("/etc/systemd/system"), Path("/run/powered-off")
    (units / "poweroff.target").write_text(
        "[Unit]\nDefaultDependencies=no\nRequires=mark.service\nAfter=mark.service\n"
    )
    (units / "mark.service").write_text(
        f"[Unit]\nDefaultDependencies=no\n[Service]\nType=oneshot\nExecStart=touch {mark}\n"
    )

    def ask():
        login = "org.freedesktop.login1"
        run("busctl", "call", login, "/org/freedesktop/login1", f"{login}.Manager", "PowerOff", "b", "false")
        return mark

    return ask


@pytest.mark.short
def test_a_shutdown_waits_for_pods_by_priority_and_for_their_statuses(residents, space, api, tmp_path, power_off):
    """kubernetes/kubernetes#110755: the machine must not go before the final statuses are sent."""
    priorities = {"ordinary": {}, "critical": {"priorityClassName": "system-node-critical"}}
    for name, priority in priorities.items():
        wait = "until [ -e /shared/go ]; do sleep 1; done"
        leave = f"echo {name} stops >>/shared/log; {wait}; echo {name} stopped >>/shared/log; exit"
        main = container(f"trap '{leave}' TERM; touch /shared/{name}; sleep 86400 & wait")
        item = pod(name, main, hostNetwork=True, terminationGracePeriodSeconds=60, **priority)
        space.create("pods", sharing(tmp_path, item))
    eventually(lambda: all((tmp_path / name).exists() for name in priorities), "the pods to run", 90)
    assert "kubelet" in run("systemd-inhibit", "--list", "--mode=delay")

    mark = power_off()
    node = node_until(api, lambda node: not condition(node), "the node to be not ready")
    assert "node is shutting down" in conditions(node)["Ready"]["message"]
    space.create("pods", pod("late"))
    assert space.until("late", ended, "the late pod to be refused")["status"]["reason"] == "NodeShutdown"
    assert not mark.exists()
    (tmp_path / "go").touch()
    eventually(mark.exists, "logind to go on", 120)
    off = time.monotonic() - (time.time() - mark.stat().st_mtime)

    assert lines(tmp_path / "log") == ["ordinary stops", "ordinary stopped", "critical stops", "critical stopped"]
    for name in (*priorities, *residents):
        item = space.until(name, ended, "a final status")
        assert (item["status"]["reason"], alive(item)) == ("Terminated", [])
        assert conditions(item)["DisruptionTarget"]["reason"] == "TerminationByKubelet"
        assert space.history.first(name, lambda _, version: ended(version)) < off + 1
    assert "outlasted" not in Kubelet.log.read_text()
    node_until(api, condition, "the node to be ready, since the machine is still there")
    remove(space, *api.call("GET", f"{space.path}/pods")["items"])


def test_the_runtimes_cgroupfs_driver_is_followed_on_v2(agent, space, api):
    remove(space, *api.call("GET", f"{space.path}/pods")["items"])
    agent.stop()
    config = Path("/run/lab/containerd.toml")
    config.write_text(config.read_text().replace("SystemdCgroup = true", "SystemdCgroup = false"))
    run("systemctl", "restart", "containerd")
    agent.start()
    item = space.start(guaranteed("plain"))
    directory = CGROUPS / f"kubepods/pod{item['metadata']['uid']}"
    wanted = {"cpu.max": "50000 100000", "memory.max": str(64 * MIB), "hugetlb.2MB.max": str(4 * MIB)}
    assert files(directory, *wanted) == files(directory / alive(item)[1].id, *wanted) == wanted
    eventually(lambda: pod_stats(item).get("memory", {}).get("workingSetBytes"), "the pod's statistics")
    remove(space, item)
