"""Which of Kubernetes' own tests make up each suite. As a program, it prints the names of the deeper ones."""

from typing import NamedTuple

E2E, NODE_E2E = "e2e.test", "e2e_node.test"


class Suite(NamedTuple):
    program: str
    focus: str
    skip: str = ""
    files: str = ""
    """A pattern for the files that have its tests."""
    jobs: int = 16


_CONFORMANCE = r"\[NodeConformance\]|\[sig-(node|storage)\].*\[Conformance\]"
_OUT_OF_REACH = r"\[(Alpha|Benchmark|Flaky|Feature:(OffByDefault|Example|Kind|GPU|PodGarbageCollector|.*ResourceUsage))"
"""Gates that are off, tests that only measure, and those that need hardware."""
_SERIAL = r"\[(Serial|Disruptive)\]"
_OTHER_DRIVERS = (
    r"\[Driver: (azure|cinder|csi-|iscsi|nfs|pd\.|vsphere)|NFS|CSI|Volume metrics|DynamicProvisioner External"
)
"""They need a cloud, or an image that cannot be had."""
_CLOUD_NODE = "NodeLogQuery|KubeletCredentialProviders"
"""They need ssh, or a cloud's registry."""
_REAL_IMAGES = "should be set to the manifest digest|failing to unmount"
_WHOLE_MACHINE = r"cause (Disk|PID)Pressure|EvictionOrdering|KubeletSeparateDiskGC|Memory Manager \[Linux"
"""They use up the memory, disk, huge pages or process IDs that all labs share."""


def _serial(files: str) -> Suite:
    """These take the node for themselves, and most restart its kubelet with settings of their own."""
    skip = f"{_OUT_OF_REACH}|{_WHOLE_MACHINE}|{_REAL_IMAGES}"
    return Suite(NODE_E2E, _SERIAL, skip, rf"e2e_node/({'|'.join(files.split())})\w*\.go", jobs=1)


SUITES = {
    "conformance": Suite(E2E, _CONFORMANCE),
    "wide": Suite(
        E2E, r"\[sig-(node|storage)\]", rf"{_CONFORMANCE}|{_OUT_OF_REACH}|\[Disruptive|{_OTHER_DRIVERS}|{_CLOUD_NODE}"
    ),
    "node": Suite(NODE_E2E, "", f"{_OUT_OF_REACH}|{_SERIAL}|{_REAL_IMAGES}", "test/e2e_node/"),
    "restarts": _serial(
        "container_lifecycle container_restart mirror_pod pod_conditions pod_status restart static_pod unknown_pods"
    ),
    "settings": _serial(
        "container_log_rotation critical_pod endpoints garbage_collector kubelet_server_tls kubelet_tls "
        "node_container_manager oomkiller os_label_rename pids pods_api seccompdefault summary"
    ),
    "managers": _serial("cpu_manager memory_manager podresources topology_manager"),
    "devices": _serial("device_plugin"),
    "dra": _serial("dra"),
    "eviction": _serial("eviction"),
    "images": _serial("image_credential_pulls"),
}

if __name__ == "__main__":
    print(*list(SUITES)[1:])
