"""Runs one target under libFuzzer, which follows the branches of both Python and Rust.

An input fails if it raises what the target does not expect, or if a part of it, repeated, costs more than linear time.
"""

import importlib.util
import logging
import random
import signal
import sys
import time
from pathlib import Path

import atheris

SMALL, LARGE = 16 << 10, 128 << 10
SLACK = 3
"""How much dearer a byte of the large input may be than one of the small. Quadratic time makes it 8."""
NOTICEABLE = 0.05
SHARE_FOR_GROWTH = 0.3


def load_instrumented_extension(out):
    spec = importlib.util.spec_from_file_location("kubelet_rs._native", out / "target/release/lib_native.so")
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])


def cpu_seconds(target, data):
    began = time.process_time()
    target(data)
    return time.process_time() - began


def check_growth(target, data, out):
    chance = random.Random(data)
    start = chance.randrange(len(data))
    end = start + chance.choice((1, 2, 3, 4, 8, 16, 64, 256))
    piece = data[start:end]
    small, large = (data[:start] + piece * (size // len(piece)) + data[end:] for size in (SMALL, LARGE))
    for _ in range(3):
        if (cost := cpu_seconds(target, large)) < NOTICEABLE:
            return
        if cost < SLACK * LARGE / SMALL * cpu_seconds(target, small):
            return
    (path := out / f"slow-{target.__name__}").write_bytes(large)
    raise AssertionError(f"repeating {piece!r} costs more than linear time: {cost:.2f} s for {path}")


def main(name, out, seconds):
    load_instrumented_extension(out)
    with atheris.instrument_imports(include=["kubelet_rs"], exclude=["kubelet_rs.generated"]):
        from fuzz.targets import TARGETS
    logging.disable()
    target, seeds = TARGETS[name]
    (corpus := out / "corpus" / name).mkdir(parents=True, exist_ok=True)
    for index, seed in enumerate(seeds):
        (corpus / f"seed-{index}").write_bytes(seed)
    began, spent = time.process_time(), 0.0

    def test_one(data):
        nonlocal spent
        target(data)
        if data and spent < SHARE_FOR_GROWTH * ((now := time.process_time()) - began):
            check_growth(target, data, out)
            spent += time.process_time() - now
        if time.process_time() - began > seconds:  # libFuzzer's own limit would count the time that others take
            signal.raise_signal(signal.SIGUSR1)

    options = ["-max_len=4096", "-print_final_stats=1", f"-artifact_prefix={out}/{name}-"]
    atheris.Setup([sys.argv[0], *options, str(corpus)], test_one)
    atheris.Fuzz()


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))
