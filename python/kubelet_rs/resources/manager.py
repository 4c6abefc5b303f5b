"""The one door through which a pod's worker reaches all kinds of allocated resource."""

from kubelet_rs.model.api import Container, Json, Pod
from kubelet_rs.model.views import Refusal
from kubelet_rs.resources.errors import ResourceError


class Resources:
    async def admit(self, pod: Pod, *, adopted: bool) -> Refusal | None:
        """Allocate for a pod whose amounts fit. An `adopted` one runs already, and is never refused."""
        return None

    async def prepare(self, pod: Pod) -> None:
        """Called before each sandbox is made. Raises ResourceError."""
        if pod["spec"].get("resourceClaims"):
            raise ResourceError("spec.resourceClaims is not supported by kubelet-rs")

    def user_namespace(self, pod: Pod, runtime_handler: str) -> Json | None:
        """CRI's UserNamespace. Raises ResourceError."""
        if pod["spec"].get("hostUsers") is False:
            raise ResourceError("spec.hostUsers: false is not supported by kubelet-rs")
        return {"mode": "NODE"}

    async def amend(self, pod: Pod, container: Container, config: Json) -> None:
        """Add a container's allocations to its CRI ContainerConfig, just before it is created. Raises ResourceError."""

    def amend_limits(self, pod: Pod, container: Container, resources: Json) -> None:
        """The part of `amend` that concerns CRI's LinuxContainerResources, for a resize."""

    def resize_obstacle(self, pod: Pod, resized: Pod) -> str:
        """Why a resize can never be made, if its allocations forbid it."""
        return ""

    def release(self, uid: str) -> None:
        """The pod's containers have stopped for good, so the next pod may have what it held."""

    async def unprepare(self, uid: str) -> None:
        """Undo `prepare`, also for a pod that an earlier kubelet prepared. Raises ResourceError."""
