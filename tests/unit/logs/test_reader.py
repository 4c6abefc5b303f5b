"""Tails, following and rotation, on real files."""

import asyncio
import contextlib
import gzip
import os
import random
import time

import pytest

from kubelet_rs.config.settings import Config
from kubelet_rs.logs import files, reader, rotation
from kubelet_rs.logs.reader import Cursor, read_log, read_tail
from kubelet_rs.logs.records import Decoder, LogOptions
from kubelet_rs.logs.rotation import LogRotator
from kubelet_rs.model.runtime import PodRuntime, RuntimeContainer, State
from kubelet_rs.transport.rpc import RpcError


class Writer:
    """Writes as a runtime does: to the file that it has open, until it is told to reopen."""

    def __init__(self, path):
        self.path, self.text, self.broken = str(path), b"", False
        self.file = open(path, "ab", buffering=0)  # noqa: SIM115

    def write(self, text, tag=b"F"):
        self.file.write(b"2025-01-01T00:00:00Z stdout %s %s\n" % (tag, text))
        self.text += text + b"\n" * (tag == b"F")

    def reopen(self):
        self.file.close()
        self.file = open(self.path, "ab", buffering=0)  # noqa: SIM115

    def rotate(self):
        files.set_aside(self.path, 1000)
        self.reopen()
        files.compress_older(self.path)

    async def call(self, method, request):
        assert (method, request) == ("ReopenContainerLog", {"container_id": "i"})
        if self.broken:
            self.broken = False
            raise RpcError("UNAVAILABLE", "down")
        self.reopen()


@pytest.fixture
def log(tmp_path):
    writer = Writer(tmp_path / "0.log")
    yield writer
    writer.file.close()


async def whole(path, running=bool, **options):
    return b"".join([text async for text in read_log(path, LogOptions(**options), running)])


async def until(check):
    async with asyncio.timeout(20):
        while not check():
            await asyncio.sleep(0.01)


@pytest.mark.parametrize("seed", range(8))
def test_a_tail_is_the_last_lines_however_they_are_split_and_rotated(log, monkeypatch, seed):
    monkeypatch.setattr(reader, "BLOCK", 64)
    dice = random.Random(seed)
    rotation = dice.randrange(31)
    for number in range(31):
        log.write(b"%d" % number * dice.choice([0, 1, 90]), dice.choice([b"F", b"F", b"P"]))
        if number == rotation:
            log.rotate()
    lines = log.text.decode().splitlines(keepends=True)
    for count in range(len(lines) + 2):
        assert read_tail(log.path, count, 1 << 20) == "".join(lines[max(len(lines) - count, 0) :]), count


async def test_a_tail_of_a_gibibyte_reads_only_its_end(log):
    def bytes_read():
        with open("/proc/self/io") as counters:
            return int(counters.readline().split()[1])

    log.file.truncate(1 << 30)
    for number in range(20):
        log.write(b"%d" % number)
    before = bytes_read()
    assert await whole(log.path, tail=10) == b"".join(b"%d\n" % number for number in range(10, 20))
    assert bytes_read() - before < 1 << 20


async def test_a_tail_of_an_endless_line_is_a_mebibyte_for_each_line_asked_for(log):
    for _ in range(200):
        log.write(b"x" * 16384, b"P")
    assert len(await whole(log.path, tail=2)) == 2 << 20


async def test_a_tail_just_after_a_rotation_is_not_empty(log):
    log.write(b"last words")
    log.rotate()
    assert await whole(log.path, tail=1) == b"last words\n"


@pytest.mark.parametrize("seed", range(10))
def test_a_cursor_loses_and_repeats_nothing_whatever_the_order_of_steps(log, monkeypatch, seed):
    monkeypatch.setattr(reader, "BLOCK", 100)
    dice, decoder, text, aside = random.Random(seed), Decoder(LogOptions()), b"", None
    with contextlib.closing(Cursor(log.path, None)) as cursor:
        for number in range(400):
            step = dice.choice(["write", "write", "read", "read", "rotate"])
            if step == "write":
                log.write(b"%d" % number)
            elif step == "read":
                text += decoder.feed(cursor.read() or b"")
            elif not aside:
                aside = files.set_aside(log.path, 1000)
            else:
                log.reopen() if dice.random() < 0.8 else files.put_back(aside, log.path)
                files.compress_older(log.path)
                aside = None
        while (data := cursor.read()) is not None:
            text += decoder.feed(data)
    assert text == log.text


async def test_following_goes_on_across_rotations_and_ends_with_the_container(log):
    running = True
    texts = read_log(log.path, LogOptions(follow=True), lambda: running)
    await anext(texts)

    async def collect():
        return b"".join([text async for text in texts])

    follower = asyncio.create_task(collect())
    for number in range(300):
        log.write(b"%d" % number)
        if number % 20 == 0:
            log.rotate()
        if number % 7 == 0:
            await asyncio.sleep(0.001)
    running = False
    assert await follower == log.text


async def test_a_byte_limit_ends_a_follower(log):
    log.write(b"abcdef")
    assert await whole(log.path, lambda: True, follow=True, limit=3) == b"abc"


async def test_a_missing_log_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"7\.log"):
        await whole(str(tmp_path / "7.log"))


@pytest.fixture
async def rotator(log):
    config = Config(container_log_max_size="1Ki", container_log_max_files=3, container_log_monitor_interval=0.1)
    rotator = LogRotator(config, log)
    rotator.sync("pod", [RuntimeContainer("i", "c", "s", State.RUNNING, log_path=log.path)])
    task = asyncio.create_task(rotator.run())
    yield
    task.cancel()
    await asyncio.wait([task])


async def test_rotation_keeps_the_newest_files_and_compresses_all_but_one(log, rotator, tmp_path):
    for letter in b"abcd":
        opened = log.file
        log.write(bytes([letter]) * 1024)
        await until(lambda: opened.closed)  # noqa: B023
    await until(lambda: list(files.rotated(log.path).values()) == [{".gz"}, {""}])
    live, older, newer = sorted(tmp_path.iterdir())
    assert live.read_bytes() == b"" and b"ccc" in gzip.decompress(older.read_bytes()) and b"ddd" in newer.read_bytes()


async def test_a_failed_reopening_loses_nothing(log, rotator):
    opened, log.broken = log.file, True
    log.write(b"x" * 1024)
    await until(lambda: not log.broken)
    log.write(b"after")
    await until(lambda: opened.closed)
    assert await whole(log.path) == log.text


def test_the_logs_that_are_watched_are_those_of_running_containers_whatever_changes():
    dice, pods, before = random.Random(1), {}, {}
    rotator = LogRotator(Config(), None)
    for _ in range(600):
        uid, states = dice.choice("abcdef"), [dice.choice([State.RUNNING, State.EXITED]) for _ in range(3)]
        instances = [RuntimeContainer(f"{uid}{n}", "c", "s", state, log_path="/log") for n, state in enumerate(states)]
        pods[uid] = PodRuntime((), tuple(dice.sample(instances, dice.randrange(4))))
        rotator.sync(uid, pods[uid].running())
        logs = dict(rotator._logs)
        assert logs.keys() == {one.id for runtime in pods.values() for one in runtime.running()}
        assert rotator._of_pod.keys() == {uid for uid, runtime in pods.items() if runtime.running()}
        assert all(logs[key] is before[key] for key in logs.keys() & before.keys())
        before = logs


async def test_a_silent_log_is_looked_at_less_often_and_still_rotated(log, monkeypatch, tmp_path):
    looks, sizes = [], rotation.file_sizes
    monkeypatch.setattr(rotation, "file_sizes", lambda paths: looks.extend(paths) or sizes(paths))
    (young := tmp_path / "young.log").touch()
    rotator = LogRotator(Config(container_log_max_size="1Ki", container_log_monitor_interval=0.05), log)
    runs = {"i": (log.path, time.time() - 3600), "young": (str(young), time.time())}
    for name, (path, started) in runs.items():
        rotator.sync(name, [RuntimeContainer(name, "c", "s", State.RUNNING, log_path=path, started_at=started)])
    task, opened = asyncio.create_task(rotator.run()), log.file
    await until(lambda: looks.count(log.path) >= 3)
    assert looks.count(str(young)) >= 10
    log.write(b"x" * 1024)
    await until(lambda: opened.closed)
    task.cancel()
    await asyncio.wait([task])


async def test_a_removed_log_is_reopened(log, rotator):
    os.unlink(log.path)
    await until(lambda: os.path.exists(log.path))
    log.write(b"again")
    assert await whole(log.path) == b"again\n"


async def test_a_log_that_is_a_link_is_followed(tmp_path):
    (tmp_path / "docker").mkdir()
    (real := tmp_path / "docker/c-json.log").touch()
    (tmp_path / "0.log").symlink_to(real)
    async with contextlib.aclosing(read_log(str(tmp_path / "0.log"), LogOptions(follow=True), lambda: True)) as texts:
        await anext(texts)
        following = asyncio.ensure_future(anext(texts))
        await asyncio.sleep(0.1)
        real.write_bytes(b'{"log":"hello\\n","stream":"stdout","time":"2020-01-02T03:04:05Z"}\n')
        assert await asyncio.wait_for(following, 20) == b"hello\n"
