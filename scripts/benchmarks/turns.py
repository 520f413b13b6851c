"""Gives peftrun and the Python stack the same steps, in turn, and measures them."""

import argparse
import json
import os
import statistics
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import workbench

Turn = tuple[workbench.Finished, list[Any]]  # With a line for each step.

# By default PyTorch maps each large tensor afresh, and every page faults. One remedy is faster, and one leaner.
KEEP_FREED_MEMORY = "GLIBC_TUNABLES=" + ":".join(
    f"glibc.malloc.{setting}" for setting in ("hugetlb=1", "mmap_max=0", f"trim_threshold={2**35}")
)
HUGE_PAGES = "THP_MEM_ALLOC_ENABLE=1"


@dataclass(frozen=True)
class Steps:
    rows: Path
    batch_size: int
    tokens: list[int]  # Of each step, without padding. The first step warms up.

    @staticmethod
    def of_random_rows(folder: Path, timed: int, batch_size: int, length: int, vocabulary: int) -> "Steps":
        rows = workbench.write_rows(folder / "rows.jsonl", batch_size * (timed + 1), length, vocabulary)
        return Steps(rows, batch_size, [batch_size * length] * (timed + 1))


@dataclass(frozen=True)
class Work:
    """NF4, rank 16 on all linear layers, float32, on all cores."""

    model: Path
    steps: Steps
    dora: bool = False
    recompute: bool = False
    objective: str = "sft"
    fused_experts: bool = False
    ranks: int = 1
    sharded: bool = True
    micro_batches: int = 1  # Of each rank's step. At 1, peftrun may still divide it.
    launcher: Sequence[str] = ()  # For ranks on several hosts, which leaves them unbound.

    def settings(self) -> dict[str, object]:
        micro_batch_tokens = self.steps.tokens[0] // self.ranks // self.micro_batches
        return {
            "model.path": self.model,
            "model.dtype": "float32",
            "adapter.type": "dora" if self.dora else "lora",
            "data.train": self.steps.rows,
            "data.shuffle": False,
            "data.max_length": "none",
            "train.objective": self.objective,
            "train.batch_size": self.steps.batch_size,
            "train.gradient_checkpointing": self.recompute,
            "train.micro_batch_tokens": micro_batch_tokens if self.micro_batches > 1 else "auto",
            "distributed.device": "cpu",
            "distributed.shard_over": "all" if self.sharded else 1,
            **(workbench.FUSED_EXPERT_TARGETS if self.fused_experts else {}),
        }

    def dividing_the_cores(self, launcher: Sequence[str]) -> list[str]:
        return [*launcher, "-x", f"OMP_NUM_THREADS={max(1, len(os.sched_getaffinity(0)) // self.ranks)}"]

    def run_peftrun(self) -> Turn:
        launcher = self.dividing_the_cores(self.launcher) if self.launcher else []
        return workbench.train(self.steps.rows.with_name("output"), self.settings(), self.ranks, launcher)

    def run_peer(self, allocator: str = KEEP_FREED_MEMORY, *peer_flags: str) -> Turn:
        meeting = self.steps.rows.with_name("meeting")
        meeting.unlink(missing_ok=True)
        command = ["env", allocator, sys.executable, Path(__file__).with_name("peer.py"), self.model, self.steps.rows]
        flags = ["--batch-size", self.steps.batch_size, "--micro-batches", self.micro_batches, *peer_flags]
        flags += ["--objective", self.objective]
        flags += ["--dora"] * self.dora + ["--recompute"] * self.recompute + ["--unsharded"] * (not self.sharded)
        one_host = ["mpirun", "--oversubscribe", "--bind-to", "none", "-x", "GLOO_SOCKET_IFNAME=lo"]
        launcher = self.dividing_the_cores(self.launcher or [*one_host, "-n", str(self.ranks)])
        finished = workbench.run([*command, *flags, "--meeting-file", meeting], 1, launcher if self.ranks > 1 else [])
        return finished, [json.loads(line) for line in finished.stdout.splitlines() if line.startswith("{")]


@dataclass
class Measured:
    rates: list[float] = field(default_factory=list)  # Tokens a second, of each timed step.
    peak_bytes: int = 0
    first_step: dict[str, float] = field(default_factory=dict)

    @property
    def rate(self) -> float:
        return statistics.median(self.rates)

    def __str__(self) -> str:
        spread = f"{min(self.rates):.0f}-{max(self.rates):.0f}"
        return f"{self.rate:.0f} tokens/s ({spread}) in {self.peak_bytes / 1e9:.2f} GB"


def take_turns(sides: Sequence[Callable[[], Turn]], steps: Steps, rounds: int) -> list[Measured]:
    """Exits unless all sides' first steps agree: they start from the same weights, so did the same work."""
    results = [Measured() for _ in sides]
    for _ in range(rounds):
        for side, result in zip(sides, results, strict=True):
            finished, lines = side()
            result.rates += [tokens / line["seconds"] for tokens, line in zip(steps.tokens, lines, strict=True)][1:]
            result.peak_bytes = max(result.peak_bytes, finished.peak_bytes)
            result.first_step = lines[0]
    for name in {"loss", "logp_chosen"}.intersection(*(result.first_step for result in results)):
        values = [result.first_step[name] for result in results]
        if not all(abs(value - values[0]) < 2e-4 * abs(values[0]) for value in values):
            sys.exit(f"the sides did different work: at the first step, {name} is {values}")
    return results


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--steps", type=int, default=3, help="timed steps in each run, after one that warms up")
    parser.add_argument("--rounds", type=int, default=1, help="turns that each side takes")
    parser.add_argument("--shape", choices=workbench.SHAPES, default="smollm2-135m")
