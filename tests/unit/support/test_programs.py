import asyncio
import os
import threading

import pytest

from kubelet_rs.support import threads
from kubelet_rs.support.programs import ProgramError, run_program


async def test_a_program_gets_its_input_and_environment_and_gives_its_output():
    given = bytes(range(256)) * 4096
    output = await run_program(["sh", "-c", 'cat; printf "$WORD"'], timeout=30, given=given, env={"WORD": "end"})
    assert output == given + b"end"
    assert await run_program(["true"], timeout=30, given=given) == b""


async def test_a_failure_names_the_program_and_its_cause():
    with pytest.raises(ProgramError, match=r"^sh ended with status 3: why$") as caught:
        await run_program(["sh", "-c", "echo why >&2; exit 3"], timeout=30)
    assert caught.value.code == 3
    with pytest.raises(ProgramError, match=r"^cannot run /no/such: .*No such file"):
        await run_program(["/no/such"], timeout=30)


async def test_a_program_that_runs_out_of_time_is_an_error():
    with pytest.raises(ProgramError, match=r"^sleep did not end in 0\.05 s$"):
        await run_program(["sleep", "600"], timeout=0.05)


async def test_neither_a_program_nor_its_child_outlives_the_caller(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    task = asyncio.create_task(run_program(["sh", "-c", f"(echo up; sleep 600) > {pipe} & wait"], timeout=600))
    with await asyncio.to_thread(open, pipe) as held:
        assert await asyncio.to_thread(held.readline) == "up\n"
        task.cancel()
        assert await asyncio.to_thread(held.read) == ""
    await asyncio.wait([task])
    assert task.cancelled()


async def test_a_node_that_is_out_of_threads_gives_an_error(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threads, "_elastic", threads._Pool("slow"))
    monkeypatch.setattr(threading.Thread, "start", refuse)
    with pytest.raises(ProgramError, match=r"^cannot run true: .*the node is out of PIDs"):
        await run_program(["true"], timeout=30)
