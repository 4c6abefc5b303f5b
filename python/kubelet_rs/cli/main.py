"""The entry point. A first word that names a command chooses it; anything else is the kubelet's command line."""

import importlib
import os
import signal
import sys

COMMANDS = ("check", "pods", "explain")


def main() -> None:
    arguments = sys.argv[1:]
    if not arguments or arguments[0] not in COMMANDS:
        from kubelet_rs.cli.serve import run

        status = run(arguments)
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)  # a thread that is stuck in a mount must not hold up the exit

    from kubelet_rs.cli.asking import CommandError

    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        sys.exit(importlib.import_module(f"kubelet_rs.cli.{arguments[0]}").run(arguments[1:]))
    except CommandError as error:
        sys.exit(f"kubelet-rs: {error}")
    except BrokenPipeError:
        os._exit(1)
