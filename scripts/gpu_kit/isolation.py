"""Runs a stage in a process of its own, so that a crash or a hang ends only that stage."""

import contextlib
import multiprocessing
import os
import signal
import time
from collections.abc import Callable
from pathlib import Path

from gpu_kit.stage import Stage

GRACE_SECONDS = 3


def enter(run: Callable[[Stage], None], stage: Stage, log: Path) -> None:
    os.setsid()  # All that it starts is then in one process group.
    with log.open("w") as file:
        for descriptor in (1, 2):
            os.dup2(file.fileno(), descriptor)
    run(stage)


def end_group(leader: int) -> None:
    """SIGTERM comes first, since mpirun must pass it on to ranks that have groups of their own."""
    with contextlib.suppress(ProcessLookupError):
        os.killpg(leader, signal.SIGTERM)
        time.sleep(GRACE_SECONDS)
        os.killpg(leader, signal.SIGKILL)


def run_isolated(run: Callable[[Stage], None], stage: Stage, log: Path, seconds: float) -> None:
    # A forked process could not use CUDA.
    process = multiprocessing.get_context("spawn").Process(target=enter, args=(run, stage, log))
    started = time.monotonic()
    process.start()
    assert process.pid is not None
    try:
        process.join(seconds)
    finally:
        code, elapsed = process.exitcode, time.monotonic() - started
        end_group(process.pid)
        process.kill()  # It may not have made its group yet.
        process.join()
        if code != 0:
            cause = f"stopped after {elapsed:.0f} s" if code is None else f"ended with exit code {code}"
            stage.check("the stage runs to its end", "FAIL", f"it {cause}; the log's end shows where")
