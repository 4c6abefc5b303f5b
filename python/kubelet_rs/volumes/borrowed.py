"""Volumes whose data is someone else's and outlives the pod: hostPath, local and NFS. These block, and may hang."""

import os
import stat
from collections.abc import Callable
from typing import Literal, NamedTuple

from kubelet_rs.model.api import Json, Pod
from kubelet_rs.model.paths import Paths
from kubelet_rs.model.pods import uid_of
from kubelet_rs.model.views import MountedVolume
from kubelet_rs.volumes.errors import VolumeError
from kubelet_rs.volumes.mounting import bind, is_mount_point, make_folder, mount_with_helper, run_tool, unmount
from kubelet_rs.volumes.ownership import apply_fs_group

HOST_PATH, LOCAL, NFS = "kubernetes.io/host-path", "kubernetes.io/local-volume", "kubernetes.io/nfs"

_TYPES: dict[str, tuple[Callable[[int], bool], str]] = {
    "Directory": (stat.S_ISDIR, "directory"),
    "File": (stat.S_ISREG, "file"),
    "Socket": (stat.S_ISSOCK, "socket file"),
    "CharDevice": (stat.S_ISCHR, "character device"),
    "BlockDevice": (stat.S_ISBLK, "block device"),
}
_NOTHING_FOUND = 2


class Request(NamedTuple):
    """One volume of a pod, with its claim followed to the persistent volume."""

    name: str
    """The persistent volume's name if there is one, as that names the folder; else the pod's name for the volume."""
    kind: str
    source: Json
    read_only: bool = False
    claim: Json | None = None
    persistent: Json | None = None

    def mounted(self, path: str, plugin: str, *, relabel: bool = False, measured: bool = True) -> MountedVolume:
        claim, persistent = (self.claim["metadata"]["name"], self.name) if self.claim else ("", "")
        measure: Literal["statfs"] | None = "statfs" if measured and not self.block else None
        return MountedVolume(path, plugin, self.read_only, relabel, measure, False, claim, self.block, persistent)

    @property
    def options(self) -> list[str]:
        listed = self.persistent["spec"].get("mountOptions", []) if self.persistent else []
        return [*listed, *["ro"] * self.read_only]

    @property
    def block(self) -> bool:
        return bool(self.persistent and self.persistent["spec"].get("volumeMode") == "Block")


def _checked(path: str) -> str:
    if ".." in path.split("/"):
        raise VolumeError(f"invalid path \"{path}\": must not contain '..'")
    return path


def set_up_host_path(paths: Paths, pod: Pod, request: Request) -> MountedVolume:
    path, kind = _checked(request.source["path"]), request.source.get("type", "")
    if kind == "DirectoryOrCreate" and not os.path.exists(path):
        os.makedirs(path, 0o755, exist_ok=True)
    elif kind == "FileOrCreate" and not os.path.exists(path):
        os.close(os.open(path, os.O_CREAT | os.O_RDONLY | os.O_CLOEXEC, 0o644))
    if kind:
        if (wanted := _TYPES.get(kind.removesuffix("OrCreate"))) is None:
            raise VolumeError(f"{kind} is an invalid volume type")
        if not os.path.exists(path) or not wanted[0](os.stat(path).st_mode):
            raise VolumeError(f"hostPath type check failed: {path} is not a {wanted[1]}")
    return request.mounted(path, HOST_PATH, measured=False)


def _format_if_blank(device: str, fstype: str, read_only: bool) -> None:
    """Any signature at all, a partition table included, is someone's data."""
    with open(device, "rb") as file:  # blkid gives an unreadable device the same answer as a blank one
        file.read(4096)
    probe = run_tool("blkid", "-p", device, accept=(0, _NOTHING_FOUND))
    if probe.returncode == _NOTHING_FOUND and not probe.stderr:
        if read_only:
            raise VolumeError(f"cannot format {device}, since the volume is read-only")
        run_tool(f"mkfs.{fstype}", *(("-F", "-m0") if fstype.startswith("ext") else ()), device)


def set_up_local(paths: Paths, pod: Pod, request: Request) -> MountedVolume:
    source = _checked(request.source["path"])
    if not os.path.exists(source):
        raise VolumeError(f'path "{source}" does not exist')
    is_device = stat.S_ISBLK(os.stat(source).st_mode)
    if request.block:
        if not is_device:
            raise VolumeError(f'path "{source}" is not a block device')
        return request.mounted(os.path.realpath(source), LOCAL)
    path = paths.volume(uid_of(pod), LOCAL, request.name)
    make_folder(path, 0o750)
    if not is_mount_point(path):
        if is_device:
            fstype = request.source.get("fsType") or "ext4"
            _format_if_blank(source, fstype, request.read_only)
            mount_with_helper(source, path, fstype, request.options)
        elif request.options in ([], ["ro"]):
            bind(source, path, read_only=bool(request.options))
        else:
            mount_with_helper(source, path, "", ["bind", *request.options])
        try:
            if "ro" not in request.options:
                apply_fs_group(path, pod)
        except OSError:
            unmount(path)
            raise
    return request.mounted(path, LOCAL, relabel=True)


def set_up_nfs(paths: Paths, pod: Pod, request: Request) -> MountedVolume:
    path, server = paths.volume(uid_of(pod), NFS, request.name), request.source["server"]
    make_folder(path, 0o750)
    if not is_mount_point(path):
        host = f"[{server}]" if ":" in server and not server.startswith("[") else server
        mount_with_helper(f"{host}:{request.source['path']}", path, "nfs", request.options)
    return request.mounted(path, NFS)


SET_UP = {"hostPath": set_up_host_path, "local": set_up_local, "nfs": set_up_nfs}
