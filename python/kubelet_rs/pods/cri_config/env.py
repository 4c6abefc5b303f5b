"""A container's environment variables."""

import asyncio
import base64
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from kubelet_rs.apiserver.client import ApiClient, ApiError
from kubelet_rs.apiserver.objects import ObjectCache
from kubelet_rs.apiserver.paths import ApiPath
from kubelet_rs.apiserver.watch import Informer
from kubelet_rs.generated.core import (
    ConfigMap,
    ConfigMapEnvSource,
    ConfigMapKeySelector,
    Container,
    EnvVarSource,
    FileKeySelector,
    Pod,
    Secret,
    SecretEnvSource,
    SecretKeySelector,
    Service,
)
from kubelet_rs.model.downward import field_value, resource_value
from kubelet_rs.model.expansion import MAX_EXPANDED, expand
from kubelet_rs.model.pods import is_static, uid_of
from kubelet_rs.model.views import MountedVolume, NodeView
from kubelet_rs.pods.cri_config.env_files import EnvFile, read_env_file
from kubelet_rs.support.threads import in_fair_thread
from kubelet_rs.support.yielding import paced

_SERVICES_TIMEOUT = 5.0
_FILES_KEPT = _NAMESPACES_KEPT = 4

_Kind = Literal["ConfigMap", "Secret"]
_Reference = ConfigMapEnvSource | SecretEnvSource | ConfigMapKeySelector | SecretKeySelector


class ServiceLink(NamedTuple):
    """What is kept of each of the cluster's Services."""

    name: str
    ip: str
    ports: list[tuple[str, int, str]]
    """The name, number and protocol of each."""


def _link(service: Service) -> ServiceLink:
    spec = service["spec"]
    ports: list[tuple[str, int, str]] = [
        (port.get("name", ""), port["port"], port.get("protocol", "TCP")) for port in spec.get("ports", ())
    ]
    return ServiceLink(service["metadata"]["name"], spec.get("clusterIP", ""), ports)


def _variable_name(name: str) -> str:
    return name.upper().replace("-", "_")


def service_variables(service: ServiceLink) -> Iterator[tuple[str, str]]:
    """A service's address and ports, also in the form of Docker's links."""
    prefix, ip = _variable_name(service.name), service.ip
    if ip in ("", "None"):
        return
    yield f"{prefix}_SERVICE_HOST", ip
    host = f"[{ip}]" if ":" in ip else ip
    for at, (name, port, protocol) in enumerate(service.ports):
        url, link = f"{protocol.lower()}://{host}:{port}", f"{prefix}_PORT_{port}_{protocol}"
        if at == 0:
            yield f"{prefix}_SERVICE_PORT", str(port)
            yield f"{prefix}_PORT", url
        if name:
            yield f"{prefix}_SERVICE_PORT_{_variable_name(name)}", str(port)
        yield link, url
        yield f"{link}_PROTO", protocol.lower()
        yield f"{link}_PORT", str(port)
        yield f"{link}_ADDR", ip


def _text(kind: _Kind, value: str) -> str:
    """A Secret's value is base64, and need not be text."""
    return base64.b64decode(value or "").decode(errors="surrogateescape") if kind == "Secret" else value


class _Environment:
    """Variables, up to a limit on their size: a small spec can name one large value, or one ConfigMap, many times."""

    _OVERHEAD = 64
    """Counted for each variable, so that their number is limited too."""

    def __init__(self) -> None:
        self.values: dict[str, str] = {}
        self._left = MAX_EXPANDED

    def copy(self) -> "_Environment":
        other = _Environment()
        other.values, other._left = self.values.copy(), self._left
        return other

    def set(self, name: str, value: str) -> None:
        self._left -= len(name) + len(value) + self._OVERHEAD
        if self._left < 0:
            raise ValueError(f"the container's environment is larger than {MAX_EXPANDED >> 20} MiB")
        self.values[name] = value


class _Subject(NamedTuple):
    """The container whose variables are being worked out."""

    pod: Pod
    container: Container
    ips: Sequence[str]
    volumes: Mapping[str, MountedVolume]
    files: dict[tuple[str, str], EnvFile]
    """The env files last read, by volume and path."""


async def _file_value(subject: _Subject, selector: FileKeySelector) -> str | None:
    name, path, key = selector["volumeName"], selector["path"], selector["key"]
    volume, where = subject.volumes.get(name), f'the env file "{path}" of the volume "{name}"'
    if not volume or volume.plugin != "kubernetes.io/empty-dir":
        raise ValueError(f'cannot find the volume "{name}" referenced by FileKeyRef: it must be an emptyDir in use')
    if (name, path) not in subject.files:
        if len(subject.files) >= _FILES_KEPT:
            subject.files.clear()
        try:
            subject.files[name, path] = await in_fair_thread(uid_of(subject.pod), read_env_file, volume.path, path)
        except (OSError, ValueError) as error:
            if isinstance(error, FileNotFoundError) and selector.get("optional"):
                return None
            raise ValueError(f"couldn't read {where}: {getattr(error, 'strerror', None) or error}") from None
    values, fault = subject.files[name, path]
    if key not in values and fault:
        raise ValueError(f"couldn't parse {where}: {fault}")
    if key not in values and not selector.get("optional"):
        raise ValueError(f'environment variable key "{key}" not found in {where}')
    return values.get(key)


class Environments:
    """`variables` raises ValueError, whose text never holds a secret's value."""

    def __init__(self, client: ApiClient | None, objects: ObjectCache | None, node: NodeView) -> None:
        self._objects, self._node = objects, node
        with_address = ApiPath(Service).where("spec.clusterIP", "None", equal=False)
        self._linked: dict[str | None, _Environment] = {}
        """The Services' variables, for the namespaces that last asked. None is for pods that want no links."""
        self._services = client and Informer(client, with_address, slim=_link, on_change=self._forget_links)

    def _forget_links(self) -> None:
        self._linked = {}

    async def run(self) -> None:
        await (self._services.run() if self._services else asyncio.Event().wait())

    async def _service_links(self, pod: Pod) -> _Environment:
        environment = _Environment()
        if not self._services:
            return environment
        if not self._services.synced.is_set() and not is_static(pod):
            try:
                await asyncio.wait_for(self._services.synced.wait(), _SERVICES_TIMEOUT)
            except TimeoutError:
                raise ValueError("services have not yet been read at least once, cannot construct envvars") from None
        own = pod["metadata"]["namespace"] if pod["spec"].get("enableServiceLinks", True) else None
        if known := (linked := self._linked).get(own):
            return known.copy()
        items, chosen = self._services.items, {}
        if master := items.get(("default", "kubernetes")):
            chosen["kubernetes"] = master
        if own:
            chosen |= {name: service for (namespace, name), service in items.items() if namespace == own}
        async for name, text in paced(variable for each in chosen.values() for variable in service_variables(each)):
            environment.set(name, text)
        if len(linked) >= _NAMESPACES_KEPT:
            linked.clear()
        linked[own] = environment  # nobody reads this dict any more if a Service has changed meanwhile
        return environment.copy()

    async def _data(self, pod: Pod, kind: _Kind, reference: _Reference) -> Mapping[str, str]:
        """As the API has it. Empty for an optional one that does not exist."""
        word, namespace, name = kind.lower(), pod["metadata"]["namespace"], reference.get("name", "")
        if self._objects is None:
            raise ValueError(f'couldn\'t get {word} "{name}", no kubeClient defined')
        found: ConfigMap | Secret | None
        try:
            if kind == "Secret":
                found = await self._objects.get("secrets", namespace, name)
            else:
                found = await self._objects.get("configmaps", namespace, name)
        except ApiError as error:
            raise ValueError(f'failed to get {word} "{name}": {error}') from None
        if found is None and not reference.get("optional"):
            raise ValueError(f'{word} "{name}" not found')
        return found.get("data", {}) if found else {}

    async def _value(self, subject: _Subject, source: EnvVarSource) -> str | None:
        """None for an optional one that is missing."""
        pod = subject.pod
        if field := source.get("fieldRef"):
            path = field["fieldPath"]
            if path.startswith("status.hostIP") and not self._node.ips:  # an empty value would last as long as the run
                raise ValueError("host IP unknown; the node has no address yet")
            ips = {"status.hostIP": self._node.ips, "status.podIP": subject.ips}.get(path.removesuffix("s"))
            return field_value(pod, path) if ips is None else ",".join(ips if path.endswith("s") else ips[:1])
        if selector := source.get("resourceFieldRef"):
            return resource_value(pod, subject.container, selector, self._node.allocatable())
        if file := source.get("fileKeyRef"):
            return await _file_value(subject, file)
        if not (reference := source.get("configMapKeyRef") or source.get("secretKeyRef")):
            raise ValueError(f"valueFrom: {', '.join(source)} is not supported by kubelet-rs")
        kind: _Kind = "ConfigMap" if "configMapKeyRef" in source else "Secret"
        if (value := (await self._data(pod, kind, reference)).get(reference["key"])) is not None:
            return _text(kind, value)
        if reference.get("optional"):
            return None
        where = f"{kind} {pod['metadata']['namespace']}/{reference.get('name')}"
        raise ValueError(f"couldn't find key {reference['key']} in {where}")

    async def variables(
        self, pod: Pod, container: Container, pod_ips: Sequence[str], volumes: Mapping[str, MountedVolume]
    ) -> dict[str, str]:
        subject = _Subject(pod, container, pod_ips, volumes, {})
        environment = await self._service_links(pod)
        async for source in paced(container.get("envFrom", ())):
            if reference := source.get("configMapRef") or source.get("secretRef"):
                kind: _Kind = "ConfigMap" if "configMapRef" in source else "Secret"
                async for name, text in paced((await self._data(pod, kind, reference)).items()):
                    environment.set(source.get("prefix", "") + name, _text(kind, text))
        async for variable in paced(container.get("env", ())):
            if variable.get("value") or not variable.get("valueFrom"):
                environment.set(variable["name"], expand(variable.get("value", ""), environment.values))
            elif (value := await self._value(subject, variable["valueFrom"])) is not None:
                environment.set(variable["name"], value)
        return environment.values
