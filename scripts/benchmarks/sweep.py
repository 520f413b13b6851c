"""Times a sweep of eight trials against eight launches of `train`, from the start of each command to its end.

link: two CPU ranks in two network namespaces, across a slow link. It needs root.
host: two ranks on this host.
rank: one rank.

A rank has one micro-batch a step. The trials are QLoRA at four learning rates and two LoRA ranks.
"""

import argparse
import itertools
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import namespaces
import workbench

GRID: dict[str, list[float]] = {"train.learning_rate": [1e-4, 2e-4, 4e-4, 8e-4], "adapter.rank": [8, 16]}


def compare(scratch: Path, options: argparse.Namespace, ranks: int, launcher: Sequence[str] = ()) -> str:
    shape = workbench.SHAPES[options.shape]
    rows = workbench.write_rows(scratch / "rows.jsonl", ranks * (options.steps + 1), options.length, shape.vocabulary)
    settings = {
        "model.path": workbench.write_model(scratch / "model", shape),
        "data.train": rows,
        "data.eval": ranks,
        "train.batch_size": ranks,
        "distributed.device": "cpu",
    }
    start = time.monotonic()
    arguments = workbench.job_arguments(scratch / "sweep", {**settings, "sweep": GRID})
    peak = workbench.run(["peftrun", "sweep", *arguments], ranks, launcher).peak_bytes
    middle = time.monotonic()
    singles = [
        workbench.train(scratch / f"single-{i}", {**settings, **dict(zip(GRID, values, strict=True))}, ranks, launcher)
        for i, values in enumerate(itertools.product(*GRID.values()))
    ]
    together, apart = middle - start, time.monotonic() - middle

    for i in range(len(singles)):
        folders = [scratch / f"sweep/trial-{i + 1}", scratch / f"single-{i}"]
        if len({(folder / "adapter_model.safetensors").read_bytes() for folder in folders}) != 1:
            sys.exit(f"trial {i + 1} differs from its single run")
    planned = workbench.plan(scratch / "sweep", {**settings, "sweep": GRID}, "--ranks", ranks)["bytes_per_rank"]
    memory = f"{peak / 1e6:.0f} MB of {planned / 1e6:.0f} planned"
    return f"{apart:.0f} s | {together:.0f} s | {apart / together:.2f}x | {memory}"


def measure(name: str, scratch: Path, options: argparse.Namespace) -> str:
    if name != "link":
        return compare(scratch, options, 2 if name == "host" else 1)
    with namespaces.linked_hosts(scratch) as hosts:
        hosts.limit_rate(options.rate)
        return compare(scratch, options, 2, hosts.launcher(ranks_a_host=1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    workbench.add_names(parser, "PLACE", ["link", "host", "rank"], ["host"])
    parser.add_argument("--shape", choices=workbench.SHAPES, default="smollm2-135m")
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--length", type=int, default=128, help="a micro-batch's tokens")
    parser.add_argument("--rate", default="1gbit", help="for link: each way, in tc's spelling")
    options = parser.parse_args()
    print(workbench.describe_processor())
    print("| Place | Eight launches | One sweep | Speed-up | A rank's peak in the sweep |\n|---|---|---|---|---|")
    for name in options.names:
        with tempfile.TemporaryDirectory() as scratch:
            print(f"| {name} | {measure(name, Path(scratch), options)} |", flush=True)


if __name__ == "__main__":
    main()
