"""Read-only views through which lower packages see the pods and the node."""

from collections.abc import Callable, Collection, Mapping
from typing import Literal, NamedTuple, Protocol

from kubelet_rs.generated.core import Node, Pod, PodStatus
from kubelet_rs.generated.stats import FsStats
from kubelet_rs.model.resources import Amounts
from kubelet_rs.model.runtime import PodRuntime

Wake = Callable[[str], None]
"""Tells the worker of the pod with this UID to look again. Cheap, and safe for a UID that has none."""


class MountedVolume(NamedTuple):
    """A volume that is ready for a pod's containers."""

    path: str
    plugin: str
    """Upstream's name for the kind, such as `kubernetes.io/empty-dir`."""
    read_only: bool = False
    relabel: bool = False
    measure: Literal["walk", "statfs", "driver"] | None = None
    """How to learn its usage: by walking its files, from the file system that it has to itself, or by `usage`."""
    ephemeral: bool = False
    """Whether it counts towards the pod's ephemeral storage."""
    claim: str = ""
    block: bool = False
    persistent: str = ""
    """The name of the persistent volume behind the claim."""
    usage: Callable[[str], FsStats] | None = None
    """Asks its driver for the FsStats of `path`. It blocks, and raises OSError."""


class PodView(Protocol):
    """One pod on the node. Each value is replaced when it changes, so `is` tells whether it has."""

    @property
    def pod(self) -> Pod: ...
    @property
    def status(self) -> PodStatus:
        """The newest status, which may be ahead of `pod["status"]`."""

    @property
    def runtime(self) -> PodRuntime: ...
    @property
    def volumes(self) -> Mapping[str, MountedVolume]: ...
    @property
    def active(self) -> bool:
        """Admitted, and its containers run or may yet run."""

    @property
    def resuming(self) -> bool:
        """It ran before this agent started, and `runtime` or `volumes` do not show that yet."""

    @property
    def resumed_at(self) -> float:
        """When such a pod was read from the runtime, or until then heard of, on the monotonic clock. Else -inf."""


class PodIndex(Protocol):
    def all(self) -> Collection[PodView]: ...
    def get(self, uid: str) -> PodView | None:
        """By the pod's UID or its mirror pod's."""

    def named(self, namespace: str, name: str) -> PodView | None: ...


class NodeView(Protocol):
    """This node. It answers without an API server too, from what the node would register as."""

    @property
    def name(self) -> str: ...
    @property
    def ips(self) -> list[str]:
        """The primary address, then one of the other family if there is one."""

    @property
    def uid(self) -> str | None:
        """None until the node is registered."""

    @property
    def boot_id(self) -> str: ...
    def current(self) -> Node:
        """The Node as its watch last showed it."""

    async def fresh(self) -> Node:
        """The Node read anew, for a decision that stale labels must not make; `current()` if that fails."""

    def capacity(self) -> Amounts: ...
    def allocatable(self) -> Amounts:
        """What pods may use, `pods` included, with the extended resources that others put on the Node."""


class AdmissionRejection(NamedTuple):
    """Why a pod is not admitted: the reason and message of its status."""

    reason: str
    message: str


Gate = Callable[[Pod], AdmissionRejection | None]
"""Asked about each new pod, never about one that already runs."""


class Ending(NamedTuple):
    """The node's own decision to stop a pod for good, with the reason and message of its final status."""

    reason: str
    message: str
    grace: int | None = None
    """Seconds, in place of the pod's own period."""
    disruption: str | None = None
    """The message of a DisruptionTarget condition, if the pod should get one."""


class PodControl(Protocol):
    async def end(self, uid: str, ending: Ending) -> None:
        """Returns once the pod's containers have stopped and its volumes are gone. Cancelling does not undo it."""

    async def flush_statuses(self) -> None:
        """Returns once the API server has every status reported so far."""

    async def collect_garbage(self) -> None:
        """Remove, now, the dead containers and logs that the node can do without."""
