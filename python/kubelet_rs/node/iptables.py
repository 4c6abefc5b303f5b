"""The chains that other components expect a kubelet to keep.

KUBE-IPTABLES-HINT shows them which iptables back end the machine uses. KUBE-FIREWALL keeps other machines away from
127.0.0.0/8, which kube-proxy's route_localnet would open to them. A canary chain shows when a firewall has flushed all.
"""

import asyncio
import shutil

from kubelet_rs.config.settings import Config
from kubelet_rs.support.logging import get_logger
from kubelet_rs.support.programs import ProgramError, run_program

log = get_logger(__name__)

PERIOD = 60.0
_CANARY = "KUBE-KUBELET-CANARY"
_FIREWALL = "KUBE-FIREWALL"
_DROP_LOCALNET = (
    *("-m", "comment", "--comment", "block incoming localnet connections"),
    *("--dst", "127.0.0.0/8", "!", "--src", "127.0.0.0/8"),
    *("-m", "conntrack", "!", "--ctstate", "RELATED,ESTABLISHED,DNAT", "-j", "DROP"),
)


async def _change(program: str, table: str, *arguments: str) -> None:
    await run_program((program, "-w", "5", "-t", table, *arguments), timeout=30)


async def _exists(program: str, table: str, *arguments: str) -> bool:
    try:
        await _change(program, table, *arguments)
    except ProgramError as error:
        if error.code not in (1, 2):
            raise
        return False
    return True


async def ensure_chains(program: str) -> None:
    """Raises ProgramError."""

    async def chain(table: str, name: str) -> None:
        if not await _exists(program, table, "-S", name):
            await _change(program, table, "-N", name)

    async def rule(how: str, name: str, *spec: str) -> None:
        if not await _exists(program, "filter", "-C", name, *spec):
            await _change(program, "filter", how, name, *spec)

    await chain("mangle", "KUBE-IPTABLES-HINT")
    if program == "iptables":
        await chain("filter", _FIREWALL)
        await rule("-I", "OUTPUT", "-j", _FIREWALL)
        await rule("-I", "INPUT", "-j", _FIREWALL)
        await rule("-A", _FIREWALL, *_DROP_LOCALNET)
    for table in ("filter", "nat", "mangle"):
        await chain(table, _CANARY)


async def run_utility_chains(config: Config) -> None:
    """Never returns. A machine without iptables, or without one family of it, is left alone."""
    programs = [name for name in ("iptables", "ip6tables") if config.make_ip_tables_util_chains and shutil.which(name)]
    ready: set[str] = set()
    complaints: dict[str, str] = {}
    while programs:
        for program in programs:
            try:
                if program not in ready or not await _exists(program, "mangle", "-S", _CANARY):
                    ready.discard(program)
                    await ensure_chains(program)
                    ready.add(program)
            except ProgramError as error:
                if complaints.get(program) != str(error):
                    log.warning("Cannot set up the iptables utility chains", err=error)
                complaints[program] = str(error)
        await asyncio.sleep(PERIOD)
    await asyncio.Future()
