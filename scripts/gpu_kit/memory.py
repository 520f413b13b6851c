"""The peak of memory against `plan`, with even and with ragged examples."""

import os
import random
import re
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from unittest import mock

import torch
import workbench

from gpu_kit.stage import Stage, describe_settings

STEPS = 3
# A GPU's plan is a bound. A CPU rank's is an estimate, of a resident size that varies with the libraries and threads.
LIMIT = {"cuda": 1.0, "cpu": 1.1}


def example_lengths(full: int) -> dict[str, list[int]]:
    """Of one step."""
    draw = random.Random(0)
    return {
        "even": [full] * 8,
        "ragged": [draw.randint(full // 32, full) for _ in range(16)],
        "one long, 200 short": [full] + [draw.randint(10, 24) for _ in range(200)],
    }


@contextmanager
def watch_gpu() -> Iterator[Callable[[], int]]:
    """Gives the most bytes that other processes have newly taken, contexts included. LibTorch keeps what it has
    reserved, so polling meets the peak."""
    free_before = least_free = int(torch.cuda.mem_get_info()[0])
    done = threading.Event()

    def poll() -> None:
        nonlocal least_free
        while not done.wait(0.01):
            least_free = min(least_free, torch.cuda.mem_get_info()[0])

    thread = threading.Thread(target=poll)
    thread.start()
    try:
        yield lambda: free_before - least_free
    finally:
        done.set()
        thread.join()


def measure_peak(stage: Stage, settings: Mapping[str, object]) -> tuple[int, str]:
    """Also gives peftrun's own figure, which on a GPU is what LibTorch reserved."""
    if stage.device == "cuda":
        with watch_gpu() as taken:
            summary = stage.train(settings)[0]
        peak = taken()
    else:
        peaks = stage.scratch / "peaks"
        summary = stage.train(settings, [sys.executable, "-S", "-c", workbench.METER, peaks])[0]
        peak = 1024 * int(peaks.read_text().split()[-1])
    return peak, re.findall(r"held at most ([\d.]+ \w+)", summary)[0]


def compare(stage: Stage, name: str, lengths: list[int]) -> None:
    title, shape = stage.sizes.dense
    draw = random.Random(0)
    rows = [{"input_ids": draw.choices(range(shape.vocabulary), k=length)} for length in lengths * STEPS]
    settings = {
        "model.path": stage.model(shape),
        "data.train": workbench.write_jsonl(stage.scratch / "rows.jsonl", rows),
        "data.max_length": stage.sizes.length,
        "train.batch_size": len(lengths),
        "distributed.device": stage.device,
    }
    plan = stage.plan(settings)
    planned = plan["bytes_per_rank"]
    measured, own_figure = measure_peak(stage, settings)
    is_ok = 0 < measured <= LIMIT[stage.device] * planned
    stage.check(name, "pass" if is_ok else "FAIL", f"the peak is {measured / planned:.3f} of the plan")
    stage.figures(
        f"{title}: NF4, LoRA of rank 16, {STEPS} steps",
        {
            "Examples": name,
            "Planned MiB": planned >> 20,
            "Measured MiB": measured >> 20,
            "By peftrun": own_figure,
            "Settings": describe_settings(plan),
        },
    )


def run(stage: Stage) -> None:
    for limit in ["", stage.sizes.small_memory]:
        for kind, lengths in example_lengths(stage.sizes.length).items():
            name = f"{kind}, planned for {limit or 'all the memory'}"
            with stage.attempt(name), mock.patch.dict(os.environ, {"PEFTRUN_MEMORY": limit} if limit else {}):
                compare(stage, name, lengths)
