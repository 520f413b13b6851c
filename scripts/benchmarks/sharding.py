"""Measures what sharding saves and what it costs, on CPU ranks.

memory: how a rank's peak, loading included, grows with the model's depth, on one rank and on several.
speed: two sharded ranks against two that each hold the whole base, with QDoRA on 2 x 512 tokens a step.
link: the same across two network namespaces and a slow link, with QLoRA on 8 micro-batches a rank, and FSDP2 against
DDP there. It needs root.
"""

import argparse
import dataclasses
import sys
import tempfile
from pathlib import Path

import namespaces
import turns
import workbench
from turns import Steps, Work

DEPTHS = (2, 14)
MICRO_BATCHES = 8


def measure_memory(scratch: Path, options: argparse.Namespace) -> None:
    peaks: dict[int, list[int]] = {1: [], options.ranks: []}
    rows = workbench.write_rows(scratch / "rows.jsonl", 2 * options.ranks, 16, 1024)
    for depth in DEPTHS:
        shape = workbench.Shape(2048, 5632, depth, 32, 4, 1024, tied=False)  # TinyLlama's width.
        if options.shape == "tiny":
            shape = dataclasses.replace(shape, hidden=256, intermediate=512)
        settings = {
            "model.path": workbench.write_model(scratch / f"model-{depth}", shape),
            "adapter.type": "dora",
            "data.train": rows,
            "train.batch_size": options.ranks,
            "train.gradient_checkpointing": True,
            "distributed.device": "cpu",
        }
        for ranks, measured in peaks.items():
            measured.append(workbench.train(scratch / "output", settings, ranks)[0].peak_bytes)

    print(f"| Ranks | {DEPTHS[0]} blocks | {DEPTHS[1]} blocks | Growth | Share |\n|---|---|---|---|---|")
    for ranks, (shallow, deep) in peaks.items():
        share = (deep - shallow) / (peaks[1][1] - peaks[1][0])
        sizes = " | ".join(f"{size / 1e6:.0f} MB" for size in (shallow, deep, deep - shallow))
        print(f"| {ranks} | {sizes} | {share:.3f} |")


def compare(sharded: Work, rounds: int, with_peer: bool) -> list[turns.Measured]:
    whole = dataclasses.replace(sharded, sharded=False)
    sides = [sharded.run_peftrun, whole.run_peftrun, *([sharded.run_peer, whole.run_peer] if with_peer else [])]
    results = turns.take_turns(sides, sharded.steps, rounds)
    print("| Two ranks of | Sharded | Unsharded | Speed kept |\n|---|---|---|---|")
    for title, one, other in zip(["peftrun", "FSDP2 and DDP"], results[::2], results[1::2], strict=False):
        print(f"| {title} | {one} | {other} | {one.rate / other.rate:.0%} |", flush=True)
    return results


def measure_speed(scratch: Path, options: argparse.Namespace) -> None:
    shape = workbench.SHAPES[options.shape]
    steps = Steps.of_random_rows(scratch, options.steps, 2, 512, shape.vocabulary)
    model = workbench.write_model(scratch / "model", shape)
    compare(Work(model, steps, dora=True, recompute=True, ranks=2), options.rounds, with_peer=False)


def measure_link(scratch: Path, options: argparse.Namespace) -> None:
    shape = workbench.SHAPES[options.shape]
    steps = Steps.of_random_rows(scratch, options.steps, 2 * MICRO_BATCHES, options.length, shape.vocabulary)
    model = workbench.write_model(scratch / "model", shape)
    with namespaces.linked_hosts(scratch) as hosts:
        hosts.limit_rate(options.rate)
        launcher = [*hosts.launcher(ranks_a_host=1), "-x", f"GLOO_SOCKET_IFNAME={namespaces.LINK}"]
        work = Work(model, steps, recompute=True, ranks=2, micro_batches=MICRO_BATCHES, launcher=launcher)
        gathered = compare(work, options.rounds, with_peer=not options.no_peer)[0].first_step["gathered_bytes"]
        if hosts.received_bytes() < gathered * len(steps.tokens) * options.rounds:
            sys.exit("the shards did not cross the link")
    print(f"\nOver a link of {options.rate}, a peftrun rank gathers {gathered / 1e6:.0f} MB a step.")


PARTS = {"memory": measure_memory, "speed": measure_speed, "link": measure_link}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    workbench.add_names(parser, "PART", PARTS, ["memory", "speed"])
    turns.add_options(parser)
    parser.add_argument("--ranks", type=int, default=4, help="for memory")
    parser.add_argument("--rate", default="1gbit", help="for link: each way, in tc's spelling")
    parser.add_argument("--length", type=int, default=128, help="for link: a micro-batch's tokens")
    parser.add_argument("--no-peer", action="store_true", help="for link: leave FSDP2 and DDP out")
    options = parser.parse_args()
    for name in options.names:
        with tempfile.TemporaryDirectory() as scratch:
            PARTS[name](Path(scratch), options)
        print()


if __name__ == "__main__":
    main()
