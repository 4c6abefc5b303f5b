"""Each test changes a network namespace of its own."""

import ctypes
import errno
import subprocess
from concurrent.futures import ThreadPoolExecutor
from ipaddress import ip_address

import pytest

from kubelet_rs.node import addresses
from kubelet_rs.node.addresses import WatchedNetwork

CLONE_NEWNET = 0x40000000


def ip(*commands):
    subprocess.run(["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


@pytest.fixture
def apart(monkeypatch):
    """Runs a function in a thread that has a new namespace, with one interface and a default route."""
    read = addresses.read_network
    monkeypatch.setattr(addresses, "read_network", lambda: read("/proc/thread-self/net"))

    def enter():
        assert ctypes.CDLL(None).unshare(CLONE_NEWNET) == 0
        ip(
            "link add eth0 type veth peer name eth1",
            "address add 10.0.0.5/24 dev eth0",
            "link set eth0 up",
            "route add default dev eth0",
        )

    with ThreadPoolExecutor(1, initializer=enter) as thread:
        yield lambda call, *arguments: thread.submit(call, *arguments).result()


@pytest.mark.parametrize(
    "commands",
    [
        ["address add 10.0.1.5/32 dev eth0 noprefixroute"],
        ["address add fd00::5/64 dev eth0 nodad"],
        ["address del 10.0.0.5/24 dev eth0"],
        ["route del default"],
        ["route add ::/0 via fe80::1 dev eth0"],
        ["link set eth0 down"],
        [f"address add 10.1.0.{number}/32 dev eth0" for number in range(1, 200)],
    ],
    ids=lambda commands: commands[-1],
)
def test_the_network_is_read_again_after_a_change(apart, commands):
    watched = WatchedNetwork()
    before = apart(watched.current)
    assert (before.interfaces["eth0"], before.default_routes) == ([ip_address("10.0.0.5")], [(4, "eth0")])
    apart(ip, *commands)
    assert before != apart(watched.current) == apart(addresses.read_network)


def test_an_unchanged_network_is_not_read_again(apart):
    watched = WatchedNetwork()
    readings = [apart(watched.current) for _ in range(10)]  # the kernel may tell of the set-up a little late
    assert len(set(map(id, readings))) <= 3


def test_a_change_is_not_forgotten_when_the_reading_fails(apart, monkeypatch):
    def fail():
        raise OSError(errno.EMFILE, "Too many open files")

    watched = WatchedNetwork()
    apart(watched.current)
    apart(ip, "route del default")
    with monkeypatch.context() as patch, pytest.raises(OSError, match="Too many"):
        patch.setattr(addresses, "read_network", fail)
        apart(watched.current)
    assert apart(watched.current).default_routes == []
