"""The entry point. A first word that names a command chooses it; anything else is the kubelet's command line."""

import importlib
import os
import signal
import sys

COMMANDS = ("check", "pods", "explain")


def _run_agent(arguments: list[str]) -> None:
    from kubelet_rs.cli.serve import run

    status = run(arguments)
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)  # a thread that is stuck in a mount must not hold up the exit


def _run_command(name: str, arguments: list[str]) -> None:
    from kubelet_rs.cli.asking import CommandError

    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        sys.exit(importlib.import_module(f"kubelet_rs.cli.{name}").run(arguments))
    except CommandError as error:
        sys.exit(f"kubelet-rs: {error}")


def main() -> None:
    arguments = sys.argv[1:]
    try:
        try:
            if arguments and arguments[0] in COMMANDS:
                _run_command(arguments[0], arguments[1:])
            else:
                _run_agent(arguments)
        finally:
            sys.stdout.flush()  # at the interpreter's exit, a closed pipe could no longer be caught
    except BrokenPipeError:  # as after `| head`
        os._exit(1)
