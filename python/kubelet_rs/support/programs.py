"""Running a short-lived program. It does not outlive its deadline or its caller, and nor do its children."""

import asyncio
import contextlib
import os
import signal
from collections.abc import Mapping, Sequence
from subprocess import PIPE


class ProgramError(Exception):
    """`code` is the exit status, or None if the program did not start or did not end."""

    def __init__(self, message: str, code: int | None = None) -> None:
        super().__init__(message)
        self.code = code


async def run_program(
    command: Sequence[str], *, timeout: float, given: bytes = b"", env: Mapping[str, str] | None = None
) -> bytes:
    """Its standard output. `env` is added to our own. Raises ProgramError."""
    try:
        process = await asyncio.create_subprocess_exec(
            *command, stdin=PIPE, stdout=PIPE, stderr=PIPE, env={**os.environ, **(env or {})}, start_new_session=True
        )
    except (OSError, ValueError) as error:
        raise ProgramError(f"cannot run {command[0]}: {error}") from None
    try:
        async with asyncio.timeout(timeout):
            assert process.stdin
            with contextlib.suppress(OSError, RuntimeError):  # uvloop's errors if it has ended without reading
                process.stdin.write(given)
            process.stdin.close()
            output, errors = await process.communicate()
    except BaseException as error:
        with contextlib.suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
            async with asyncio.timeout(1):  # one that is stuck in the kernel is left to the loop to reap
                await process.wait()
        if isinstance(error, TimeoutError):
            raise ProgramError(f"{command[0]} did not end in {timeout:g} s") from None
        raise
    if process.returncode:
        cause = errors[-1000:].decode(errors="replace").strip()
        raise ProgramError(f"{command[0]} ended with status {process.returncode}: {cause}", process.returncode)
    return output
