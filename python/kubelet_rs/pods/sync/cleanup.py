"""Removing what pods leave behind: volumes and cgroups, the runtime's records, logs and directories.

Every step is tried, whatever becomes of the others. The first failure is raised at the end.
"""

import contextlib
import os
import re
from collections.abc import Container as Contains
from collections.abc import Sequence
from dataclasses import replace

from kubelet_rs import _native
from kubelet_rs.cgroups.errors import CgroupError
from kubelet_rs.cgroups.manager import Cgroups
from kubelet_rs.generated.core import Pod
from kubelet_rs.model.paths import Paths
from kubelet_rs.model.pods import uid_of
from kubelet_rs.model.runtime import RuntimeContainer, Sandbox
from kubelet_rs.pods.sync.actions import ActionError
from kubelet_rs.pods.sync.concurrency import Queues
from kubelet_rs.pods.sync.runtime_cache import RuntimeCache
from kubelet_rs.resources.errors import ResourceError
from kubelet_rs.resources.manager import Resources
from kubelet_rs.runtime.cri import Cri
from kubelet_rs.support.events import Recorder, node_subject
from kubelet_rs.support.files import list_directory
from kubelet_rs.support.logging import get_logger
from kubelet_rs.support.tasks import all_of
from kubelet_rs.support.threads import in_fair_thread, in_own_thread, in_thread
from kubelet_rs.transport.rpc import RpcError
from kubelet_rs.volumes.errors import VolumeError
from kubelet_rs.volumes.manager import Volumes
from kubelet_rs.volumes.teardown import remove_pod_directory

log = get_logger(__name__)

_UID = re.compile(r"[0-9a-f]{32}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def pod_directories(paths: Paths) -> list[str]:
    """The UIDs that have a directory. Other names, such as lost+found, are not ours."""
    return [name for name in list_directory(paths.pods) if _UID.fullmatch(name)]


def _log_directories(paths: Paths) -> dict[str, str]:
    """By UID."""
    named = ((name.rpartition("_")[2], name) for name in list_directory(paths.pod_logs) if name.count("_") >= 2)
    return {uid: f"{paths.pod_logs}/{name}" for uid, name in named if _UID.fullmatch(uid)}


def _remove_logs(paths: Paths, pod: Pod, run: RuntimeContainer) -> None:
    """What cannot be removed goes with the pod's log directory."""
    directory, name = os.path.split(run.log_path)
    files = [paths.log_link(pod, run.name, run.id)]
    with contextlib.suppress(OSError):
        if name:
            files += (f"{directory}/{each}" for each in list_directory(directory) if f"{each}.".startswith(f"{name}."))
    for path in files:
        try:
            os.unlink(path)
        except FileNotFoundError:
            pass
        except OSError as error:
            log.error("Cannot remove a dead container's log", file=path, err=error)


def _remove_stray_logs(paths: Paths, known: Contains[str]) -> None:
    for uid, directory in _log_directories(paths).items():
        try:
            if uid not in known:
                _native.remove_tree(directory)
        except OSError as error:
            log.error("Cannot remove the logs of a pod that is gone", directory=directory, err=error)
    for name in list_directory(paths.container_logs):
        link = f"{paths.container_logs}/{name}"
        with contextlib.suppress(OSError):
            target = os.readlink(link)
            # The file itself is missing for a moment in each rotation, so the directory decides.
            if target.startswith(f"{paths.pod_logs}/") and not os.path.isdir(os.path.dirname(target)):
                os.unlink(link)


class Cleaner:
    def __init__(
        self,
        paths: Paths,
        cri: Cri,
        volumes: Volumes,
        cgroups: Cgroups,
        resources: Resources,
        queues: Queues,
        recorder: Recorder,
    ) -> None:
        self._paths, self._cri, self._queues, self._recorder = paths, cri, queues, recorder
        self._volumes, self._cgroups, self._resources = volumes, cgroups, resources

    async def release(self, uid: str) -> None:
        """The volumes, cgroup and claims of a pod that has stopped. Raises ActionError."""
        try:
            await all_of(self._volumes.tear_down(uid), self._cgroups.remove_pod(uid), self._resources.unprepare(uid))
        except (CgroupError, OSError, ResourceError, VolumeError) as error:
            raise ActionError("", str(error)) from None

    async def remove_records(
        self, pod: Pod, cache: RuntimeCache, runs: Sequence[RuntimeContainer], sandboxes: Sequence[Sandbox]
    ) -> None:
        """Raises ActionError."""
        errors = []
        records: list[RuntimeContainer | Sandbox] = [*runs, *sandboxes]
        for record in records:
            try:
                await self._remove_record(pod, record)
                cache.removed(record.id)
            except (OSError, RpcError) as error:
                errors.append(error)
        if errors:
            raise ActionError("", f"failed to remove a dead container or sandbox: {errors[0]}")

    async def _remove_record(self, pod: Pod, record: RuntimeContainer | Sandbox) -> None:
        if isinstance(record, RuntimeContainer):
            # Once the runtime has forgotten a container, nothing says which files were its own.
            await in_fair_thread(uid_of(pod), _remove_logs, self._paths, pod, record)
            await self._cri.call_if_present("RemoveContainer", {"container_id": record.id})
            return
        if not record.released:
            await self._cri.call_if_present("StopPodSandbox", {"pod_sandbox_id": record.id})
        await self._cri.call_if_present("RemovePodSandbox", {"pod_sandbox_id": record.id})

    async def remove_remains(self, pod: Pod, cache: RuntimeCache, *, keep_logs: bool = False) -> None:
        """All that is left of a pod that has been released. Raises ActionError, OSError or VolumeError.

        A pod that runs again under its UID counts its restarts on from the logs that are kept.
        """

        async def remove_all_records() -> None:
            async with self._queues.removal_slot():
                runs = [replace(run, log_path="") if keep_logs else run for run in cache.runtime.containers]
                await self.remove_records(pod, cache, runs, cache.runtime.sandboxes)

        logs = [] if keep_logs else [self._paths.log_directory(pod)]
        await all_of(
            remove_all_records(),
            *(in_fair_thread(uid_of(pod), _native.remove_tree, each) for each in logs),
            in_fair_thread(uid_of(pod), remove_pod_directory, self._paths.pod(uid_of(pod))),
        )

    async def pods_on_disk(self) -> set[str]:
        """The UIDs that have a directory or logs."""
        return await in_thread(lambda: {*pod_directories(self._paths), *_log_directories(self._paths)})

    async def pods_with_resources(self) -> set[str]:
        """The UIDs that have a directory or a cgroup, as far as those can be listed."""
        uids: set[str] = set()
        for listing in (lambda: in_thread(pod_directories, self._paths), self._cgroups.list_pods):
            try:
                uids.update(await listing())
            except (CgroupError, OSError) as error:
                log.error("Cannot look for the remains of pods that are gone", err=error)
        return uids

    async def remove_stray_logs(self, known: Contains[str], node_name: str) -> None:
        """The log directories of pods that are not `known`, and links into log directories that are gone."""
        try:
            await in_own_thread(_remove_stray_logs, self._paths, known)
        except OSError as error:
            log.error("Cannot look for the logs of pods that are gone", err=error)
            self._recorder.warning(node_subject(node_name), "ContainerGCFailed", f"failed to read pods' logs: {error}")
