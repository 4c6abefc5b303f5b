"""Replacing all the files of a volume in one step. This blocks.

The files are in a folder named by its time, `..data` links to that folder, and each top-level name links into
`..data`. An update renames a new link over `..data`, which programs that reload their configuration watch for.
"""

import os
import tempfile
import time
from collections.abc import Mapping
from typing import NamedTuple

from kubelet_rs import _native
from kubelet_rs.volumes.errors import VolumeError

DATA, _NEXT_DATA = "..data", "..data_tmp"


class File(NamedTuple):
    data: bytes
    mode: int
    owner: int | None = None


Payload = Mapping[str, File]


def _clean(path: str) -> str:
    parts = path.split("/")
    if not path or path.startswith(("/", "..")) or ".." in parts or "\0" in path:
        raise VolumeError(f"invalid path: must be relative, and must not contain '..' or start with it: {path}")
    if len(path) > 4096 or max(map(len, parts)) > 255 or (cleaned := os.path.normpath(path)) == ".":
        raise VolumeError(f"invalid path: empty or too long: {path[:300]}")
    return cleaned


def _holds(folder: str, files: Payload) -> bool:
    present = {os.path.relpath(f"{parent}/{name}", folder) for parent, _, names in os.walk(folder) for name in names}
    if present != files.keys() or not os.path.isdir(folder):
        return False
    for path, file in files.items():
        with open(f"{folder}/{path}", "rb") as existing:
            if existing.read(len(file.data) + 1) != file.data:
                return False
    return True


def _write_version(volume: str, files: Payload, group: int | None) -> str:
    version = tempfile.mkdtemp(prefix=time.strftime("..%Y_%m_%d_%H_%M_%S.", time.gmtime()), dir=volume)
    folders = {path[:at] for path in files for at, character in enumerate(path) if character == "/"}
    for folder in (version, *(f"{version}/{name}" for name in sorted(folders))):
        os.makedirs(folder, exist_ok=True)
        if group is not None:
            os.chown(folder, -1, group)
        os.chmod(folder, 0o755 if group is None else 0o2755)
    for path, file in files.items():
        with open(f"{version}/{path}", "xb") as out:
            if file.owner is not None or group is not None:
                os.fchown(out.fileno(), -1 if file.owner is None else file.owner, -1 if group is None else group)
            os.fchmod(out.fileno(), file.mode & 0o777 | (0 if group is None else 0o440))
            out.write(file.data)
    return os.path.basename(version)


def write_files(volume: str, payload: Payload, group: int | None) -> None:
    """Does nothing if the content is the same, and completes an update that was cut short."""
    files = {_clean(path): file for path, file in payload.items()}
    try:
        version = os.readlink(f"{volume}/{DATA}")
    except FileNotFoundError:
        version = ""
    if not version or not _holds(f"{volume}/{version}", files):
        version = _write_version(volume, files, group)
        _native.remove_tree(f"{volume}/{_NEXT_DATA}")
        os.symlink(version, f"{volume}/{_NEXT_DATA}")
        os.rename(f"{volume}/{_NEXT_DATA}", f"{volume}/{DATA}")
    visible, present = {path.partition("/")[0] for path in files}, set(os.listdir(volume))
    for name in visible - present:
        os.symlink(f"{DATA}/{name}", f"{volume}/{name}")
    # Anything else that is no link of ours is the mount point of a volume nested in this one.
    for name in present - visible - {DATA, version}:
        if name.startswith("..") or os.path.islink(f"{volume}/{name}"):
            _native.remove_tree(f"{volume}/{name}")
