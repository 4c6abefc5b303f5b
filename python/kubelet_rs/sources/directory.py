"""Static pods from a directory of manifests, or from one file. inotify says when to look; a timer is the backstop."""

import asyncio
import contextlib
import hashlib
import os
import stat
import time
from dataclasses import replace

from kubelet_rs.config.settings import Config
from kubelet_rs.sources.identity import Identities
from kubelet_rs.sources.manifests import MAX_SIZE, EmptyManifest, Manifest, ManifestError, check_size, parse_manifest
from kubelet_rs.sources.sink import FILE, Sink
from kubelet_rs.support import inotify
from kubelet_rs.support.logging import get_logger
from kubelet_rs.support.tasks import Waker
from kubelet_rs.support.threads import in_own_thread, in_thread

log = get_logger(__name__)

_USUAL_ENDINGS = (".yaml", ".yml", ".json")
_SETTLE = 0.05
"""An editor that moves the old file away and writes a new one should be done by then."""
_UNWATCHED = 1.0
_EMPTY_FOR = 5.0
"""How long a file may be empty, as while a slow command writes to it, before its pod is stopped."""


def _may_be_file(path: str) -> bool:
    """Only an entry that is known to be gone, or to be no file, may stop a pod: a disk's fault must not."""
    try:
        return stat.S_ISREG(os.stat(path).st_mode)
    except OSError as error:
        return not isinstance(error, FileNotFoundError)


def _shown(path: str) -> str:
    """A file's name need not be UTF-8."""
    return os.fsencode(path).decode(errors="backslashreplace")


class ManifestDirectory:
    """Reads the manifests, which blocks. A file that has turned bad goes on giving its last good version."""

    def __init__(self, config: Config, last_good: list[Manifest]) -> None:
        self._config = config
        self._good = {manifest.origin: manifest for manifest in last_good}
        self._digests: dict[str, bytes] = {}
        self._twins: set[str] = set()
        self.problems: dict[str, str] = {}
        self.unsettled = False
        """Whether a file has only just been emptied, and so may be about to be written."""

    def _files(self) -> list[str]:
        place = self._config.static_pod_path
        try:
            names = [name for name in os.listdir(place) if not name.startswith(".")]
        except FileNotFoundError:
            return []
        except NotADirectoryError:
            return [place] if _may_be_file(place) else []
        names.sort(key=lambda name: (not name.endswith(_USUAL_ENDINGS), name))
        return [path for name in names if _may_be_file(path := os.path.join(place, name))]

    def _read(self, path: str, origin: str) -> None:
        try:
            with open(path, "rb") as file:
                about = os.fstat(file.fileno())
                check_size(about.st_size, origin)
                data = file.read(MAX_SIZE + 1)
            changed_at = max(about.st_ctime, os.lstat(path).st_ctime)
            if (digest := hashlib.sha256(data).digest()) != self._digests.get(origin):
                self._digests[origin] = digest
                (document,) = parse_manifest(data, origin, FILE, self._config)
                self._good[origin] = Manifest(origin, document, changed_at)
                self.problems.pop(origin, None)
        except EmptyManifest as error:
            if origin in self._good and abs(time.time() - changed_at) < _EMPTY_FOR:
                self.unsettled = True
                del self._digests[origin]
            else:
                self._good.pop(origin, None)
                self._complain(origin, str(error))
        except (OSError, ManifestError) as error:
            self._complain(
                origin, f"{error}; its last good version stays in force" if origin in self._good else f"{error}"
            )

    def _complain(self, origin: str, problem: str) -> None:
        if self.problems.get(origin) != problem:
            self.problems[origin] = problem
            log.error("Cannot use a static pod's manifest", err=problem)

    def read(self) -> list[Manifest]:
        """Raises OSError if the directory cannot be listed."""
        paths, self.unsettled = {_shown(path): path for path in self._files()}, False
        for table in (self._good, self._digests, self.problems):
            for origin in table.keys() - paths.keys():
                del table[origin]
        chosen: dict[tuple[str, str], Manifest] = {}
        known_twins, self._twins = self._twins, set()
        for origin, path in paths.items():
            self._read(path, origin)
            manifest = self._good.get(origin)
            if manifest and (first := chosen.setdefault(manifest.key, manifest)) is not manifest:
                self._twins.add(origin)
                if origin not in known_twins:
                    log.error("Two manifests describe the same pod", used=first.origin, ignored=origin)
                if first.document != manifest.document:  # another kubelet may have chosen the other one
                    chosen[manifest.key] = replace(first, changed_at=0)
        return list(chosen.values())


class _Departures:
    """The names that have left the directory. A file that is renamed within it has not."""

    def __init__(self, waker: Waker) -> None:
        self._waker, self._names, self._moving = waker, set[str](), ""

    def notice(self, name: str, mask: int) -> None:
        if mask & inotify.MOVED_TO and name != self._moving:
            self._names.discard(self._moving)
        elif mask & (inotify.DELETE | inotify.MOVED_FROM):
            self._names.add(name)
        self._moving = name if mask & inotify.MOVED_FROM else ""
        self._waker.wake()

    def take(self) -> set[str]:
        names, self._names = self._names, set()
        return set(map(_shown, names))


async def follow_directory(config: Config, identities: Identities, sink: Sink) -> None:
    place, waker = config.static_pod_path, Waker()
    last_good = await in_thread(identities.load)
    directory, delivered = ManifestDirectory(config, last_good), None
    departures = _Departures(waker)
    while True:
        with contextlib.ExitStack() as watch:
            pause = config.file_check_frequency
            try:  # made anew each round, since the directory may have been replaced
                watched = os.path.dirname(place) if os.path.isfile(place) else place
                watch.enter_context(inotify.watching(watched, departures.notice, inotify.ENTRIES | inotify.ATTRIB))
            except OSError:
                pause = min(pause, _UNWATCHED)
            departed = departures.take()
            try:
                manifests = await in_own_thread(directory.read)
            except OSError as error:
                log.error("Cannot list the static pods' manifests", path=place, err=error)
                pause = config.file_check_frequency
                if delivered is None:
                    await sink.replace(FILE, await identities.pods(last_good), complete=False)
            else:
                pause = min(pause, _UNWATCHED) if directory.unsettled else pause
                # To take a manifest away and put it back is the way to restart its pod, however quickly it is done.
                put_back = [os.path.basename(each.origin) in departed for each in manifests]
                if manifests != delivered or any(put_back):
                    delivered, pods = manifests, await identities.pods(manifests)
                    if any(put_back):
                        await sink.replace(FILE, [pod for pod, back in zip(pods, put_back, strict=True) if not back])
                    await sink.replace(FILE, pods)
            if await waker.wait(pause):
                await asyncio.sleep(_SETTLE)
