"""The entry point. A first word that names a command chooses it; anything else is the kubelet's command line."""

import gc
import os
import sys
from collections.abc import Sequence

from kubelet_rs.config.errors import ConfigError
from kubelet_rs.config.load import load_config
from kubelet_rs.support.logging import get_logger

log = get_logger(__name__)


def _run_agent(arguments: Sequence[str]) -> int:
    config = load_config(arguments)
    from kubelet_rs.node.host import prepare_host

    prepare_host(config)
    import uvloop

    from kubelet_rs.agent.assembly import assemble
    from kubelet_rs.agent.supervisor import Supervisor
    from kubelet_rs.cgroups.errors import CgroupError

    gc.freeze()  # all that exists now is here to stay, so the collector need not visit it again
    gc.enable()

    async def supervise() -> None:
        await Supervisor().run(lambda loops: assemble(config, loops))

    try:
        uvloop.new_event_loop().run_until_complete(supervise())
    except (CgroupError, ConfigError, OSError) as error:
        log.error("kubelet-rs cannot run", err=error)
    except Exception as error:
        log.exception("kubelet-rs has failed; pods go on running", error)
    else:
        return 0
    return 1


def main() -> None:
    gc.disable()  # imports make much that lasts and no garbage
    try:
        status = _run_agent(sys.argv[1:])
    except ConfigError as error:
        print(f"kubelet-rs: {error}", file=sys.stderr)
        status = 1
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)  # a thread that is stuck in a mount must not hold up the exit
