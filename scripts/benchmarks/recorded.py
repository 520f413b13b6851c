"""Records large jobs on emulated GPUs, and holds `peftrun plan` to the peak of LibTorch's allocator.

The work: NF4, LoRA of rank 16 on all linear layers, and two steps with the saving after them. The largest models run
only when named, and their routed experts get no adapter. It needs no GPU.
"""

import argparse
import dataclasses
import random
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import workbench
from architectures import BESIDE_EXPERTS, DEEPSEEK_V3, GLM_45_AIR
from recording import RecordedJob, Recording
from workbench import SHAPES, Shape

GIB = 2**30
MOST_ABOVE = 0.15
# The plan's allowances for what is outside the allocator, which only a GPU can measure.
CUDA_BYTES, NCCL_BYTES = GIB, GIB // 2
HEADS_OF_256 = Shape(3584, 14336, 42, 16, 8, 256000, tied=True, stated_head_size=256)
NARROW_EXPERTS = dataclasses.replace(SHAPES["qwen3-30b-a3b"], layers=6)


def skewed_step(seed: int) -> list[int]:
    """One long example among many short ones."""
    draw = random.Random(seed)
    lengths = [draw.randint(10, 24) for _ in range(200)]
    lengths.insert(draw.randrange(200), 2048)
    return lengths


ROWS = {"even": [2048] * 16, "skewed": skewed_step(0) + skewed_step(1)}
MACHINES = {
    "8b-11gb": ("Llama 3.1 8B", RecordedJob(SHAPES["llama-3.1-8b"], [], "t4", memory=11 * GIB)),
    "8b-16gb": ("Llama 3.1 8B", RecordedJob(SHAPES["llama-3.1-8b"], [], "t4")),
    "8b-24gb": ("Llama 3.1 8B", RecordedJob(SHAPES["llama-3.1-8b"], [], "rtx3090")),
    "8b-80gb": ("Llama 3.1 8B", RecordedJob(SHAPES["llama-3.1-8b"], [], "h100")),
    "9b-24gb": ("9B with heads of 256", RecordedJob(HEADS_OF_256, [], "rtx3090")),
    "delta-24gb": ("Qwen3.5-0.8B", RecordedJob(SHAPES["qwen3.5-0.8b"], [], "rtx3090")),
    "experts-80gb": ("Mixtral 8x7B", RecordedJob(SHAPES["mixtral-8x7b"], [], "h100")),
    "narrow-experts-24gb": ("6 blocks of Qwen3-30B-A3B", RecordedJob(NARROW_EXPERTS, [], "rtx3090")),
    "70b-2x24gb": ("Llama 3.1 70B", RecordedJob(SHAPES["llama-3.1-70b"], [], "rtx3090", gpus=2)),
}
GLM = RecordedJob(GLM_45_AIR, [], "rtx3090", gpus=4, settings=BESIDE_EXPERTS)
DEEPSEEK = RecordedJob(DEEPSEEK_V3, [], "h100", gpus=8, settings=BESIDE_EXPERTS)
LARGEST = {
    "glm-4.5-air-4x24gb": ("GLM-4.5-Air", GLM),
    "deepseek-v3-8x80gb": ("DeepSeek-V3", DEEPSEEK),
    # With less memory, the planner splits their blocks.
    "glm-4.5-air-4x22gb": ("GLM-4.5-Air", dataclasses.replace(GLM, memory=22 * GIB)),
    "deepseek-v3-8x64gb": ("DeepSeek-V3", dataclasses.replace(DEEPSEEK, memory=64 * GIB)),
}


def job_of(machine: str, rows: str) -> RecordedJob:
    job = (MACHINES | LARGEST)[machine][1]
    lengths = ROWS[rows] * max(1, job.gpus // 2)
    settings = {**job.settings, "train.batch_size": len(lengths) // 2, "data.shuffle": False}
    return dataclasses.replace(job, lengths=lengths, settings=settings)


@dataclass(frozen=True)
class Comparison:
    planned: int  # For the allocator: the plan without those allowances.
    peak: int

    @staticmethod
    def of(recording: Recording) -> "Comparison":
        outside = CUDA_BYTES + (NCCL_BYTES if len(recording.traces) > 1 else 0)
        peak = max(trace.peak("reserved") for trace in recording.traces)
        return Comparison(recording.plan["bytes_per_rank"] - outside, peak)

    @property
    def above(self) -> float:
        return self.planned / self.peak - 1


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    workbench.add_names(parser, "JOB", MACHINES | LARGEST, list(MACHINES))
    parser.add_argument("--rows", choices=ROWS, help="only these lengths")
    arguments = parser.parse_args()
    titles = ["Model", "GPUs", "Rows", "Recomputes", "Offload", "Expert units", "Plan"]
    titles += ["For the allocator", "Its peak", "Above"]
    print(f"| {' | '.join(titles)} |\n{'|---' * len(titles)}|")
    misses = 0
    for name in arguments.names:
        for rows in [arguments.rows] if arguments.rows else ROWS:
            job = job_of(name, rows)
            with tempfile.TemporaryDirectory() as scratch:
                recording = job.record(Path(scratch))
            plan, comparison = recording.plan, Comparison.of(recording)
            misses += not 0 <= comparison.above <= MOST_ABOVE
            cells = [
                (MACHINES | LARGEST)[name][0],
                f"{job.gpus} × {job.gpu}, {plan['memory'] / GIB:.1f} GiB",
                rows,
                "Yes" if plan["settings"]["gradient_checkpointing"] else "No",
                plan["settings"]["offload"],
                str(plan["settings"]["expert_units"]),
                *(f"{size / GIB:.2f} GiB" for size in (plan["bytes_per_rank"], comparison.planned, comparison.peak)),
                f"{comparison.above:+.1%}",
            ]
            print(f"| {' | '.join(cells)} |", flush=True)
    return int(misses > 0)


if __name__ == "__main__":
    sys.exit(main())
