"""The Rust extension: protobuf, the relist diff, probes' sockets, logs, cgroup statistics and file-system calls."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Final, Literal, final

__all__ = [
    "MAX_BODY",
    "VERSION",
    "CadvisorPage",
    "Cgroup",
    "CgroupReader",
    "Codec",
    "Exchanges",
    "Listings",
    "LogRenderer",
    "LogTail",
    "Pleg",
    "Question",
    "ReplyError",
    "ReplyParser",
    "WireError",
    "cadvisor_families",
    "decode",
    "disk_usage",
    "encode",
    "event_subject",
    "file_sizes",
    "fnv",
    "inotify_open",
    "inotify_unwatch",
    "inotify_watch",
    "mount",
    "open_beneath",
    "remove_tree",
    "set_group",
    "share_heap",
    "split",
    "trim_heap",
    "unmount",
    "write_volume",
]

# Protobuf. The messages are listed in rust/wire/*.schema.

class WireError(ValueError):
    """A value or reply does not fit its message. The text names the message and, for a value, the field."""

def encode(message: str, value: Mapping[str, Any]) -> bytes:
    """Serialize a dict as a fully qualified message, such as "runtime.v1.CreateContainerRequest".

    Keys are the proto's field names. None and zero scalars are left out, but `{}` is a message that is present.
    An enum is its value's name or number, a repeated field a list or tuple, a string or bytes field str or bytes.
    A dict may stand for a list of messages of `key` and `value`.
    """

def decode(message: str, data: bytes) -> dict[str, Any]:
    """Parse a message into a dict that has every field.

    Absent scalars have their defaults; an absent message, optional or oneof member is None. An enum is its value's
    name, or its number if that is unknown. Unknown fields are skipped, and bad UTF-8 is replaced.
    """

@final
class Codec:
    """`encode` and `decode` for a schema given as text, in the notation of rust/wire/schema.rs."""

    def __new__(cls, schema: str) -> Codec: ...
    def encode(self, message: str, value: Mapping[str, Any]) -> bytes: ...
    def decode(self, message: str, data: bytes) -> dict[str, Any]: ...

def split(data: bytes, fields: int) -> list[bytes]:
    """Cut a message into messages of its kind, each with this many of its fields or list items. Raises WireError."""

def fnv(data: bytes) -> int:
    """FNV-1a, of 32 bits."""

# Pod lifecycle events.

@final
class Pleg:
    """Remembers the state of every sandbox and container from one relist to the next."""

    def __new__(cls) -> Pleg: ...
    def relist(self, sandboxes: bytes, containers: bytes) -> list[tuple[str, str, str]]:
        """Diff a raw ListPodSandboxResponse and ListContainersResponse against the last pair.

        Returns (pod UID, sandbox or container ID, kind), ordered by pod. The kind is ContainerStarted, ContainerDied,
        ContainerChanged (created, or in an unknown state) or ContainerRemoved; one that vanishes before it was seen
        dead gets ContainerDied first. Replies may be concatenated, and the last mention of an ID wins. Containers
        without a pod UID are ignored. A bad reply raises WireError and changes nothing.
        """

    def pod_uids(self) -> list[str]:
        """The pods in the last relist, sorted."""

def event_subject(data: bytes) -> tuple[str, str, str]:
    """(Pod UID or "", container ID, name of the event type) of a raw ContainerEventResponse."""

VERSION: Final[str]
"""The release of kubelet-rs."""

# Probes.

MAX_BODY: Final[int]
"""A reply's body is read this far; the reply then counts as whole."""

class ReplyError(Exception):
    """The peer does not speak HTTP, or stopped half way."""

@final
class ReplyParser:
    """Reads one HTTP/1 reply: its status, a redirect's target, the body, and why that broke off, if it did."""

    def __new__(cls) -> ReplyParser: ...
    def feed(self, data: bytes) -> tuple[int, str, bytes, str] | None:
        """None if more must come. No data: the peer has closed. Raises ReplyError if there is no whole head."""

    def broken_off(self, why: str) -> tuple[int, str, bytes, str] | None:
        """The reply so far, if its head is whole."""

@final
class Question:
    """Where to connect and what to send, if anything. Raises ValueError if `ip` is not an IP address.

    The peer has `timeout` seconds to take the request, and as long again to reply. If the request is HTTP/2, the
    reply has the status 0, and its body is the frames of stream 1.
    """

    def __new__(cls, ip: str, port: int, request: bytes, timeout: float) -> Question: ...

@final
class Exchanges:
    """A thread that asks questions, each on a socket of its own. It never takes the GIL."""

    def __new__(cls) -> Exchanges: ...
    def fileno(self) -> int:
        """Readable while there are answers. One waits 25 ms at most for others that are in flight."""

    def begin(self, questions: list[tuple[int, Question]]) -> None:
        """Each has a number that is never used again, and gets one answer."""

    def answers(self) -> list[tuple[int, tuple[int, str, bytes, str] | OSError | ReplyError | None, float]]:
        """Up to 256 numbers, each with its answer and the seconds that it took. None: connected, with no request."""

    def close(self) -> None:
        """End the thread, which closes the sockets that are in flight."""

# Container logs. `docker` reads one of Docker's records: its time, its stream and its text.

_Parse = Callable[[bytes], tuple[bytes, bytes, bytes] | None]

@final
class LogRenderer:
    """`since` is seconds since the epoch, and nanoseconds. An empty `stream` is both."""

    def __new__(cls, docker: _Parse, timestamps: bool, since: tuple[int, int] | None, stream: bytes) -> LogRenderer: ...
    def render(self, data: bytes) -> bytes:
        """The text of the records up to the last newline."""

@final
class LogTail:
    """Looks for the place where the last `lines` lines begin."""

    def __new__(cls, docker: _Parse, lines: int) -> LogTail: ...
    def search(self, data: bytes) -> int | None:
        """Takes whole records, each time earlier ones. Returns how many of their bytes follow that place."""

# cgroup statistics.

@final
class Cgroup:
    """A cgroup to read, with its labels. Keep it from sweep to sweep: it remembers CPU times and limits, and
    keeps a few files open.

    `path` is from the hierarchy's root, `started` is in seconds since the epoch, and `id` is the container's. The role
    decides what is read: network traffic for the root and sandboxes, the machine's memory as the root's limit.
    """

    def __new__(
        cls,
        role: Literal["root", "group", "pod", "sandbox", "container"],
        path: str,
        started: float,
        *,
        namespace: str = "",
        pod: str = "",
        container: str = "",
        image: str = "",
        id: str = "",
    ) -> Cgroup: ...
    def forget_limits(self) -> None:
        """Make the next sweep read the limits again, as after a resize."""

@final
class CadvisorPage:
    """The figures of one sweep. Each iteration writes the whole text, in pieces of about 128 KiB."""

    def __iter__(self) -> Iterator[bytes]: ...

@final
class CgroupReader:
    """Sweeps over cgroups, without the GIL. A cgroup that is gone and a file that cannot be read are left out.

    `mounts` gives each controller's mount point; on v2 only that of "memory" is used. Without `pressure`, the
    stall figures (PSI) are not read.
    """

    def __new__(
        cls, v2: bool, mounts: dict[str, str], proc: str = "/proc", *, pressure: bool = True
    ) -> CgroupReader: ...
    def note_cpu(self, cgroups: Sequence[Cgroup]) -> int:
        """Read CPU times alone, as a base for later rates. Returns how many of the cgroups exist."""

    def summarize(self, cgroups: Sequence[Cgroup], time: str, full: bool) -> list[tuple[bytes, int] | None]:
        """The `cpu`, `memory` and `swap` of /stats/summary for each cgroup, or None if it is gone.

        They are JSON without the outer braces. With `full` there is also `io` and the `network` of the root, and the
        number is a container's count of processes. A sandbox has nothing but its `network`.
        """

    def resource_metrics(self, cgroups: Sequence[Cgroup], more: dict[str, str]) -> bytes:
        """The whole of /metrics/resource, from the root, the pods and the containers. `more` adds lines by family."""

    def cadvisor_metrics(
        self,
        cgroups: Sequence[Cgroup],
        more: dict[str, str],
        families: frozenset[str] | None = None,
        sandboxes: bool = True,
    ) -> CadvisorPage:
        """The cgroups' series of /metrics/cadvisor. Files that none of `families` needs are not read.

        Without `sandboxes`, a sandbox has only its network's series.

        `more` may give the root's lines of container_fs_reads_total and container_fs_writes_total under those names,
        and under "" any text to end the page with.
        """

def cadvisor_families() -> list[str]:
    """The names of those that `cadvisor_metrics` writes itself."""

# The C library's heap.

def share_heap() -> None:
    """Make all threads share two arenas, each of which keeps up to 2 MiB to spare. Call it before there are threads."""

def trim_heap() -> None:
    """Give free pages back to the kernel, without the GIL."""

# File systems. These release the GIL, and raise OSError with `errno` and `filename`.

def mount(source: str, target: str, fstype: str, flags: int, data: str) -> None:
    """mount(2). Pass "" for what the operation does not use."""

def unmount(target: str, flags: int) -> None:
    """umount2(2)."""

def open_beneath(dir_fd: int, path: str, flags: int) -> int:
    """Open a relative path with O_CLOEXEC. Any symlink on the way is ELOOP; leaving `dir_fd` is EXDEV.

    An empty path is the directory itself. O_CREAT makes a file of mode 0600.
    """

def remove_tree(path: str) -> None:
    """Remove a file or a tree of any depth, following no symlink in it. A missing path is fine.

    Stops with EBUSY, naming it, at the first mount point, `path` itself included; nothing under one is touched.
    """

def set_group(
    path: str, group: int, file_bits: int, directory_bits: int, is_cancelled: Callable[[], bool] | None
) -> tuple[int, str]:
    """Give a tree of any depth to a group, and add bits to its modes. It follows no symlink, and does the top last.

    Returns how many entries refused, and why the first did. It stops with ECANCELED soon after `is_cancelled()`.
    """

def write_volume(path: str, version: str, files: dict[str, tuple[bytes, int, int | None]], group: int | None) -> None:
    """Make a volume hold just `files`, each a content, a mode and an owner. Their paths must not leave the volume.

    Unless it has that content already, they go into a new directory named `version`, and `..data` is pointed at that.
    """

@final
class Listings:
    """The names in a tree's small directories, from one walk to the next. Only for a local file system."""

    def __new__(cls) -> Listings: ...

def disk_usage(path: str, listings: Listings | None = None, *, top: bool = True) -> tuple[int, int]:
    """Bytes allocated and inodes used by a tree, on its own file system only, with hard links counted once.

    Every entry is looked at, but with `listings` a directory that has not changed is not listed again. Without `top`,
    the entry at `path` itself does not count.
    """

def file_sizes(paths: list[str]) -> list[int | None]:
    """None for a file that is missing, and 0 for one that cannot be looked at."""

def inotify_open() -> int:
    """A new non-blocking inotify descriptor."""

def inotify_watch(fd: int, path: str, mask: int) -> int:
    """Add or change a watch, and return its watch descriptor."""

def inotify_unwatch(fd: int, wd: int) -> None:
    """Remove a watch. EINVAL means that the kernel has dropped it already."""
