"""The options of the CPU and topology policies. A bad one raises SettingError."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from kubelet_rs.config import kinds
from kubelet_rs.config.settings import Config, SettingError
from kubelet_rs.generated.gates import GateName

_CPU_STABLE = ("full-pcpus-only",)
_CPU_BETA = ("distribute-cpus-across-numa", "strict-cpu-reservation", "prefer-align-cpus-by-uncorecache")
_CPU_ALPHA = ("align-by-socket", "distribute-cpus-across-cores")
_CLOSEST, _MOST_NODES = "prefer-closest-numa-nodes", "max-allowable-numa-nodes"
_USUAL_MOST_NODES = 8
_STABLE_SINCE = {"strict-cpu-reservation": 35, _MOST_NODES: 35, "prefer-align-cpus-by-uncorecache": 36}


class CpuOptions(NamedTuple):
    whole_cores: bool
    distribute: bool
    strict_reservation: bool
    by_cache: bool


class TopologyOptions(NamedTuple):
    closest: bool
    most_nodes: int


def _switch(field: str, given: Mapping[str, str], name: str) -> bool:
    try:
        return bool(kinds.BOOL.from_flag(given.get(name, "false")))
    except ValueError as error:
        raise SettingError(field, f"{name}: {error}") from None


def beta_options(config: Config) -> Iterator[tuple[str, str, GateName]]:
    """The field, name and gate of each option in use that is still beta in this release."""
    stable = {name for name, minor in _STABLE_SINCE.items() if minor <= config.release.minor}
    for name in config.cpu_manager_policy_options:
        if name in _CPU_BETA and name not in stable:
            yield "cpu_manager_policy_options", name, "CPUManagerPolicyBetaOptions"
    topology = config.topology_manager_policy_options if config.topology_manager_policy != "none" else {}
    if _MOST_NODES in topology and _MOST_NODES not in stable:
        yield "topology_manager_policy_options", _MOST_NODES, "TopologyManagerPolicyBetaOptions"


def cpu_options(config: Config) -> CpuOptions:
    field, given = "cpu_manager_policy_options", config.cpu_manager_policy_options
    for name in given:
        if config.cpu_manager_policy != "static":
            raise SettingError(field, f"{name} needs cpuManagerPolicy: static")
        if name in _CPU_ALPHA:
            raise SettingError(field, f"{name} is an alpha option, which kubelet-rs does not have")
        if name not in _CPU_STABLE + _CPU_BETA:
            raise SettingError(field, f'"{name}" is not one of {", ".join(_CPU_STABLE + _CPU_BETA)}')
    options = CpuOptions(*(_switch(field, given, name) for name in _CPU_STABLE + _CPU_BETA))
    if options.distribute and options.by_cache:
        raise SettingError(field, f"{_CPU_BETA[0]} and {_CPU_BETA[2]} cannot be used together")
    return options


def topology_options(config: Config) -> TopologyOptions:
    field, given = "topology_manager_policy_options", config.topology_manager_policy_options
    for name in given.keys() - {_CLOSEST, _MOST_NODES}:
        raise SettingError(field, f'"{name}" is neither {_CLOSEST} nor {_MOST_NODES}')
    most = given.get(_MOST_NODES, str(_USUAL_MOST_NODES))
    if not (most.isdecimal() and len(most) < 10 and int(most) >= _USUAL_MOST_NODES):
        raise SettingError(field, f'{_MOST_NODES} must be a number of at least {_USUAL_MOST_NODES}, not "{most}"')
    return TopologyOptions(_switch(field, given, _CLOSEST), int(most))
