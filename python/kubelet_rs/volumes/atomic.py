"""The files of a projected volume, which are replaced all in one step. rust/fs/atomic.rs has the layout."""

import os
import random
import time
from collections.abc import Mapping
from typing import NamedTuple

from kubelet_rs import _native
from kubelet_rs.volumes.errors import VolumeError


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


def has_files(volume: str) -> bool:
    return os.path.lexists(f"{volume}/..data")


def write_files(volume: str, payload: Payload, group: int | None) -> None:
    """Blocks. Does nothing if the content is the same, and completes an update that was cut short."""
    version = time.strftime("..%Y_%m_%d_%H_%M_%S.", time.gmtime()) + str(random.getrandbits(32))
    files = {_clean(path): (file.data, file.mode & 0o777, file.owner) for path, file in payload.items()}
    _native.write_volume(volume, version, files, group)
