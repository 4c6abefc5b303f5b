"""Removing what pods leave behind: the runtime's records, logs, and links to logs."""

import contextlib
import os
import re
from collections.abc import Container as Contains
from collections.abc import Sequence

from kubelet_rs import _native
from kubelet_rs.model.api import Pod
from kubelet_rs.model.paths import Paths
from kubelet_rs.model.runtime import Instance, Sandbox
from kubelet_rs.pods.actions import ActionError
from kubelet_rs.pods.reading import Reading
from kubelet_rs.runtime.cri import Cri
from kubelet_rs.support.files import list_folder
from kubelet_rs.support.tasks import in_thread
from kubelet_rs.transport.rpc import RpcError

_UID = re.compile(r"[0-9a-f]{32}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def _remove_logs(paths: Paths, pod: Pod, instance: Instance) -> None:
    folder, name = os.path.split(instance.log_path)
    rotated = (f"{folder}/{each}" for each in list_folder(folder) if each == name or each.startswith(f"{name}."))
    for path in (*(rotated if name else ()), paths.log_link(pod, instance.name, instance.id)):
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)


async def remove_records(
    cri: Cri, paths: Paths, pod: Pod, reading: Reading, instances: Sequence[Instance], sandboxes: Sequence[Sandbox]
) -> None:
    """Logs go first: once the runtime has forgotten a container, nothing says which files were its own."""
    try:
        for instance in instances:
            await in_thread(_remove_logs, paths, pod, instance)
            await cri.call_if_present("RemoveContainer", {"container_id": instance.id})
            reading.removed(instance.id)
        for sandbox in sandboxes:
            if not sandbox.released:
                await cri.call_if_present("StopPodSandbox", {"pod_sandbox_id": sandbox.id})
            await cri.call_if_present("RemovePodSandbox", {"pod_sandbox_id": sandbox.id})
            reading.removed(sandbox.id)
    except (OSError, RpcError) as error:
        raise ActionError("", f"failed to remove a dead container or sandbox: {error}") from None


def pod_folders(paths: Paths) -> list[str]:
    """The UIDs that have a folder. Other names, such as lost+found, are not ours."""
    return [name for name in list_folder(paths.pods) if _UID.fullmatch(name)]


def log_folders(paths: Paths) -> dict[str, str]:
    """By UID."""
    named = ((name.rpartition("_")[2], name) for name in list_folder(paths.pod_logs) if name.count("_") >= 2)
    return {uid: f"{paths.pod_logs}/{name}" for uid, name in named if _UID.fullmatch(uid)}


def remove_stray_logs(paths: Paths, known: Contains[str]) -> None:
    """The log folders of pods that are not `known`, and links into log folders that are gone."""
    for uid, folder in log_folders(paths).items():
        if uid not in known:
            _native.remove_tree(folder)
    for name in list_folder(paths.container_logs):
        link = f"{paths.container_logs}/{name}"
        with contextlib.suppress(OSError):
            target = os.readlink(link)
            # The file itself is missing for a moment in each rotation, so the folder decides.
            if target.startswith(f"{paths.pod_logs}/") and not os.path.isdir(os.path.dirname(target)):
                os.unlink(link)
