"""What the actions on one pod share."""

from dataclasses import dataclass, field

from kubelet_rs.generated.core import Pod, PodSpec
from kubelet_rs.model.pod_fields import unsupported_fields
from kubelet_rs.pods.explain.timeline import Timeline
from kubelet_rs.pods.sync.runtime_cache import RuntimeCache


@dataclass(slots=True)
class SyncState:
    cache: RuntimeCache
    timeline: Timeline = field(default_factory=Timeline)
    starting: dict[str, int] = field(default_factory=dict)
    """The restart count of each run that is being started."""
    resolv_conf: str | None = None
    """The node's, as it was when the sandbox was made."""
    pre_stop_done: dict[str, str] = field(default_factory=dict)
    """Each container's last run whose preStop hook has ended, so that a second attempt does not repeat it."""
    has_cgroup: bool = False
    """This process has made or seen it. The kernel removes none while a sandbox runs in it."""
    new_user_namespace: bool = False
    """This process has made the sandbox with one, and no container has failed to start in it yet."""
    stuck_sandbox: str = ""
    """The last one that could not be stopped."""
    _unsupported: tuple[PodSpec, list[str]] | None = None

    def unsupported_fields(self, pod: Pod) -> list[str]:
        """Each container's start asks, and the answer costs a walk through all of them."""
        if self._unsupported is None or self._unsupported[0] is not pod["spec"]:
            self._unsupported = pod["spec"], list(unsupported_fields(pod))
        return self._unsupported[1]
