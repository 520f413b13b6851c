"""Compares the bytes that `peftrun plan` gives for a CPU rank with the peak of the real run, on seeded random jobs.

Each job takes two steps with random weights, and saves. It fails if a plan is below the peak, or over 15% above it.
"""

import argparse
import itertools
import random
import sys
import tempfile
from pathlib import Path

import workbench
from drawn_jobs import EXPERT_FAMILIES, FAMILIES, draw_job

TOLERANCE = 0.15
SMALLEST_PLAN = 400 * 2**20  # Below it, the program's fixed size would hide an error.


def measure(seed: int, number: int, families: list[str]) -> tuple[str, int, int, int]:
    """A job's title, its ranks, its planned bytes and the measured ones."""
    for attempt in itertools.count():
        with tempfile.TemporaryDirectory() as name:
            scratch = Path(name)
            job = draw_job(random.Random(f"{seed} {number} {attempt}"), scratch, number % 2 == 0, families)
            planned = workbench.plan(scratch / "output", job.settings, "--ranks", job.ranks)["bytes_per_rank"]
            if planned >= SMALLEST_PLAN:
                job.write_weights()
                finished = workbench.train(scratch / "output", job.settings, job.ranks)[0]
                return job.title, job.ranks, planned, finished.peak_bytes
    raise AssertionError


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", type=int, default=range(1, 21), metavar="JOB", help="by default 1 to 20")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--families", nargs="+", default=FAMILIES + EXPERT_FAMILIES)
    options = parser.parse_args()
    errors = []
    print("| Job | Model (width × blocks), a step, and settings | Ranks | Plan | Peak | Above |\n" + "|---" * 6 + "|")
    for number in options.jobs:
        title, ranks, planned, measured = measure(options.seed, number, options.families)
        errors.append(planned / measured - 1)
        sizes = f"{planned / 2**20:.0f} MiB | {measured / 2**20:.0f} MiB"
        print(f"| {number} | {title} | {ranks} | {sizes} | {errors[-1]:+.1%} |", flush=True)
    if min(errors) < 0 or max(errors) > TOLERANCE:
        sys.exit(f"a plan is below the peak, or over {TOLERANCE:.0%} above it")


if __name__ == "__main__":
    main()
