"""The actions that make a pod's sandbox and start its containers. They raise ActionError.

Waiting for an image or a hook can be cancelled. A call that changes the runtime is seen to its end, and its result is
marked for the next reading, so that a termination which follows knows all that there is to stop.
"""

import asyncio
import contextlib
import os

from kubelet_rs.cgroups.errors import CgroupError
from kubelet_rs.cgroups.manager import Cgroups
from kubelet_rs.generated.core import Container, Pod
from kubelet_rs.generated.cri import CreateContainerRequest, PodSandboxConfig, RunPodSandboxRequest
from kubelet_rs.images.manager import ImageError
from kubelet_rs.model.paths import Paths
from kubelet_rs.model.pods import full_name, subject, uid_of
from kubelet_rs.model.release import Release
from kubelet_rs.model.runtime import RuntimeContainer, State
from kubelet_rs.pods import metrics
from kubelet_rs.pods.cri_config.requests import NewRun, Requests
from kubelet_rs.pods.runtime_classes import RuntimeClasses
from kubelet_rs.pods.sync.actions import ActionError
from kubelet_rs.pods.sync.concurrency import Queues
from kubelet_rs.pods.sync.hooks import Hooks
from kubelet_rs.pods.sync.kill import Grace, Killer
from kubelet_rs.pods.sync.state import SyncState
from kubelet_rs.pods.sync.withdrawal import withdraw_if_sandbox_died
from kubelet_rs.probes.hooks import HookError
from kubelet_rs.resources.errors import ResourceError
from kubelet_rs.resources.manager import Resources
from kubelet_rs.runtime.cri import Cri
from kubelet_rs.runtime.health import RuntimeHealth
from kubelet_rs.support.events import Recorder
from kubelet_rs.support.logging import get_logger
from kubelet_rs.support.tasks import finish
from kubelet_rs.support.threads import in_thread
from kubelet_rs.transport.rpc import RpcError
from kubelet_rs.volumes.errors import VolumeError

log = get_logger(__name__)

_MESSAGES, _MESSAGES_OF_1_34 = (
    ("Container created", "Container started"),
    ("Created container: {}", "Started container {}"),
)
"""Of the events Created and Started, which tools match by their text."""


def _link_log(link: str, path: str) -> None:
    try:
        os.makedirs(os.path.dirname(link), 0o755, exist_ok=True)
        with contextlib.suppress(FileExistsError):
            os.symlink(path, link)
    except OSError as error:
        log.error("Cannot link to a container's log", link=link, err=error)


def _unsupported(pod: Pod, state: SyncState, container: Container | None) -> str:
    """What cannot be honoured of a pod, if anything. An ephemeral container's fields concern only itself."""
    ephemeral = pod["spec"].get("ephemeralContainers", ())
    own = [f"spec.ephemeralContainers[{index}]." for index, each in enumerate(ephemeral) if each is container]
    fields = [
        field
        for field in state.unsupported_fields(pod)
        if field.startswith(tuple(own)) or not field.startswith("spec.ephemeralContainers[")
    ]
    return f"kubelet-rs cannot honour {', '.join(fields)}" if fields else ""


class SandboxStarter:
    def __init__(
        self,
        cri: Cri,
        health: RuntimeHealth,
        cgroups: Cgroups,
        resources: Resources,
        classes: RuntimeClasses,
        requests: Requests,
        queues: Queues,
        recorder: Recorder,
    ) -> None:
        self._cri, self._health, self._cgroups, self._resources = cri, health, cgroups, resources
        self._classes, self._requests, self._queues, self._recorder = classes, requests, queues, recorder

    def _fail(self, pod: Pod, reason: str, message: str) -> ActionError:
        self._recorder.warning(subject(pod), reason, message)
        return ActionError("", message)

    async def ensure_cgroup(self, pod: Pod, state: SyncState, *, if_missing: bool) -> None:
        """A pod that began under another layout of cgroups has none. The runtime would make it without its limits."""
        try:
            if not (if_missing and (state.has_cgroup or uid_of(pod) in await self._cgroups.list_pods())):
                await finish(self._cgroups.ensure_pod(pod))
        except CgroupError as error:
            message = f"unable to ensure pod container exists: {error}"
            raise self._fail(pod, "FailedCreatePodContainer", message) from None
        state.has_cgroup = True

    async def start(self, pod: Pod, state: SyncState, attempt: int) -> None:
        if attempt:
            self._recorder.normal(
                subject(pod), "SandboxChanged", "Pod sandbox changed, it will be killed and re-created."
            )
        if fields := _unsupported(pod, state, None):
            raise self._fail(pod, "UnsupportedField", fields)
        if self._health.network_error and not pod["spec"].get("hostNetwork"):
            raise self._fail(pod, "NetworkNotReady", f"network is not ready: {self._health.network_error}")
        await self.ensure_cgroup(pod, state, if_missing=False)
        try:
            with state.timeline.stage("claims") if pod["spec"].get("resourceClaims") else contextlib.nullcontext():
                await self._resources.prepare(pod)
        except ResourceError as error:
            message = f"Failed to prepare dynamic resources: {error}"
            raise self._fail(pod, "FailedPrepareDynamicResources", message) from None
        in_user_namespace = pod["spec"].get("hostUsers") is False
        metrics.sandboxes.inc()
        metrics.user_namespaces.inc(in_user_namespace)
        try:
            handler = await self._classes.handler(pod, None)
            async with self._queues.sandbox_slot(pod, state.timeline):
                with state.timeline.stage("sandbox"):
                    config = await self._requests.sandbox_config(pod, state, attempt, handler, new=True)
                    with metrics.sandbox_seconds.labels(handler).time():
                        await finish(self._run(state, config, handler))
        except (CgroupError, OSError, ResourceError, RpcError, ValueError) as error:
            metrics.sandbox_errors.inc()
            metrics.user_namespace_errors.inc(in_user_namespace)
            raise self._fail(pod, "FailedCreatePodSandBox", f"Failed to create pod sandbox: {error}") from None
        state.new_user_namespace = in_user_namespace

    async def _run(self, state: SyncState, config: PodSandboxConfig, handler: str) -> None:
        request: RunPodSandboxRequest = {"config": config, "runtime_handler": handler}
        try:
            reply = await self._cri.call("RunPodSandbox", request, timeout=2 * self._cri.timeout)
        except RpcError:
            state.cache.lost_track()
            raise
        state.cache.sandbox_changed(reply["pod_sandbox_id"])


class ContainerStarter:
    def __init__(
        self,
        paths: Paths,
        cri: Cri,
        resources: Resources,
        classes: RuntimeClasses,
        requests: Requests,
        hooks: Hooks,
        killer: Killer,
        queues: Queues,
        recorder: Recorder,
        release: Release,
    ) -> None:
        self._paths, self._cri, self._resources, self._classes = paths, cri, resources, classes
        self._requests, self._killer, self._queues, self._recorder = requests, killer, queues, recorder
        self._hooks = hooks
        self._created, self._started = _MESSAGES if release.minor >= 35 else _MESSAGES_OF_1_34

    async def start(self, run: NewRun, state: SyncState) -> None:
        kind = metrics.container_type(run.pod, run.container["name"])
        metrics.containers.labels(kind).inc()
        try:
            await self._post_start(run, state, await self._create_and_start(run, state))
        except ActionError as error:
            metrics.container_errors.labels(error.reason, kind).inc()
            metrics.user_namespace_errors.inc(state.new_user_namespace and not run.restart_count)
            state.new_user_namespace = False
            raise
        finally:
            state.starting.pop(run.container["name"], None)

    def _fail(self, run: NewRun, reason: str, error: Exception, identity: str = "") -> ActionError:
        """The event has the container's name in place of the run's `identity`, so that repeats count as one."""
        message = error.details if isinstance(error, RpcError) and error.code == "UNKNOWN" else str(error)
        name = run.container["name"]
        told = message.replace(identity, name) if identity else message
        self._recorder.warning(subject(run.pod, name), "Failed", f"Error: {told}")
        return ActionError(reason, message)

    async def _request(self, run: NewRun, state: SyncState) -> CreateContainerRequest:
        if complaint := _unsupported(run.pod, state, run.container):
            self._recorder.warning(subject(run.pod, run.container["name"]), "UnsupportedField", complaint)
            if not run.restart_count:  # one that another kubelet has run is better restarted without the field
                raise ActionError("CreateContainerConfigError", complaint)
        try:
            return await self._requests.create_container(run, state, await self._classes.handler(run.pod, run.sandbox))
        except ImageError as error:
            raise ActionError(error.reason, error.message, error.retry_in) from None
        except (CgroupError, OSError, ResourceError, ValueError, VolumeError) as error:
            raise self._fail(run, "CreateContainerConfigError", error) from None

    async def _create_and_start(self, run: NewRun, state: SyncState) -> str:
        name, request = (
            run.container["name"],
            CreateContainerRequest() if run.created else await self._request(run, state),
        )
        metadata = (request.get("config") or {}).get("metadata")
        state.starting[name] = metadata["attempt"] if metadata else run.restart_count
        async with self._queues.container_slot(run.pod, state.timeline):
            with state.timeline.stage("container", name):
                identity = run.created.id if run.created else await finish(self._create(run, state, request))
                await finish(self._start(run, state, identity))
        return identity

    async def _create(self, run: NewRun, state: SyncState, request: CreateContainerRequest) -> str:
        if (config := request["config"]) and (linux := config["linux"]) and (limits := linux["resources"]):
            self._resources.amend_limits(run.pod, run.container, limits)
        try:
            identity = (await self._cri.call("CreateContainer", request))["container_id"]
        except (RpcError, ValueError) as error:
            state.cache.lost_track()
            raise self._fail(run, "CreateContainerError", error) from None
        state.cache.container_changed(identity, run.sandbox.id)
        name = run.container["name"]
        self._recorder.normal(subject(run.pod, name), "Created", self._created.format(name))
        return identity

    async def _start(self, run: NewRun, state: SyncState, identity: str) -> None:
        pod, name = run.pod, run.container["name"]
        log_file = f"{self._paths.log_directory(pod)}/{name}/{state.starting[name]}.log"
        try:
            await asyncio.gather(
                self._cri.call("StartContainer", {"container_id": identity}),
                in_thread(_link_log, self._paths.log_link(pod, name, identity), log_file),
            )
        except RpcError as error:
            await withdraw_if_sandbox_died(self._cri, run.sandbox.id, identity, error)
            state.cache.sandbox_changed(run.sandbox.id)
            raise self._fail(run, "RunContainerError", error, identity) from None
        finally:
            state.cache.container_changed(identity, run.sandbox.id)
        self._recorder.normal(subject(pod, name), "Started", self._started.format(name))
        log.v(2, "Started a container", pod=full_name(pod), uid=uid_of(pod), container=name, id=identity)

    async def _post_start(self, run: NewRun, state: SyncState, identity: str) -> None:
        pod, name = run.pod, run.container["name"]
        if not (hook := run.container.get("lifecycle", {}).get("postStart")):
            return
        try:
            with state.timeline.stage("postStart", name):
                await self._hooks.deliver(pod, hook, run.container, identity, state.cache)
        except HookError as error:
            log.error("A postStart hook failed", pod=full_name(pod), container=name, err=error)
            self._recorder.warning(subject(pod, name), "FailedPostStartHook", "PostStartHook failed")
            started = RuntimeContainer(identity, name, run.sandbox.id, State.RUNNING)
            await self._killer.stop_container(pod, state, started, Grace.of(pod), "FailedPostStartHook")
            raise ActionError("PostStartHookError", str(error)) from None
