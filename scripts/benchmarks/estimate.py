"""Estimates the speed of training and decoding on a GPU, by kernel, from records on the emulator. It measures nothing.

The work: NF4, and LoRA of rank 16 on all linear layers and experts, unless settings say otherwise. gpt-oss has MXFP4
experts and bfloat16 attention, as released. A decoding row counts one token for each of its prompts, and
one named base has no adapter.
"""

import argparse
import json
import math
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import workbench
from recording import RecordedJob, all_weights
from speed_model import RATES, Estimate, Work
from workbench import SHAPES, Shape

SMALLEST_SHARE = 0.005  # Of the time, for a row of its own.
PROMPT_LENGTH = 128
NF4_BYTES = 4.127 / 8  # Of a weight, with its share of the scales.
HEADS = {
    "Training": ["Launches", "Host waits", "Inside blocks", "GEMM TFLOP", "GB moved", "Estimated tokens/s"],
    "Decoding": ["Launches a token", "Host waits", "GB moved", "GB of packed weights", "Estimated tokens/s"],
}


@dataclass(frozen=True)
class Row:
    shape: Shape
    settings: Mapping[str, object] = field(default_factory=dict)
    prompts: int = 0  # With any, it decodes.
    with_lora: bool = True


DORA = {"adapter.type": "dora"}
TABLE = {
    "llama-3.1-8b": Row(SHAPES["llama-3.1-8b"]),
    "dora": Row(SHAPES["llama-3.1-8b"], DORA),
    "dora-dropout": Row(SHAPES["llama-3.1-8b"], {**DORA, "adapter.dropout": 0.05}),
    "qwen3-30b-a3b": Row(SHAPES["qwen3-30b-a3b"]),
    "qwen3.5-9b": Row(SHAPES["qwen3.5-9b"]),
    "gpt-oss-20b": Row(SHAPES["gpt-oss-20b"], workbench.FUSED_EXPERT_TARGETS),
    **{f"decode-llama-base-{count}": Row(SHAPES["llama-3.1-8b"], prompts=count, with_lora=False) for count in (1, 16)},
    **{f"decode-llama-{count}": Row(SHAPES["llama-3.1-8b"], prompts=count) for count in (1, 16)},
    **{f"decode-qwen3-{count}": Row(SHAPES["qwen3-30b-a3b"], prompts=count) for count in (1, 16)},
}
ROWS = TABLE | {name: Row(shape) for name, shape in SHAPES.items() if name not in TABLE}


def packed_bytes(shape: Shape, prompts: int) -> float:
    """Of the base's weights that a token needs: the blocks' in NF4 and lm_head in 16 bits. Routing is uniform."""
    chosen = 1 - (1 - shape.experts_per_token / shape.experts) ** prompts if shape.experts else 1
    layers = {name: math.prod(size) for name, size in all_weights(shape).items() if name.endswith("_proj.weight")}
    weights = sum(count * (chosen if ".experts." in name else 1) for name, count in layers.items())
    return NF4_BYTES * weights + 2 * shape.vocabulary * shape.hidden


def print_profile(estimate: Estimate) -> None:
    total = estimate.total()
    rows, rest = {}, Work()
    for name, work in sorted(estimate.by_kernel.items(), key=lambda item: -item[1].seconds):
        if work.seconds >= SMALLEST_SHARE * total.seconds:
            rows[name] = work
        else:
            rest.add(work)
    rows |= {"other kernels": rest, "idle, behind the host": Work(seconds=estimate.seconds - total.seconds)}
    print("| Kernel | Launches | TFLOP | GB moved | Estimated ms | Share |\n" + "|---" * 6 + "|")
    for name, work in rows.items():
        sizes = f"{work.launches:,} | {work.flops / 1e12:.1f} | {work.bytes / 1e9:,.1f} | {1e3 * work.seconds:,.1f}"
        print(f"| {name} | {sizes} | {work.seconds / estimate.seconds:.1%} |")
    print(flush=True)


def estimate_row(name: str, options: argparse.Namespace) -> list[str]:
    """Prints its profile, and gives its cells."""
    row = ROWS[name]
    count, length = (row.prompts, PROMPT_LENGTH) if row.prompts else (options.rows, options.length)
    job = RecordedJob(row.shape, [length] * count, options.gpu, settings={**row.settings, **dict(options.set)})
    with tempfile.TemporaryDirectory() as scratch:
        step = job.record_token(Path(scratch), row.with_lora) if row.prompts else job.record_step(Path(scratch))
    estimate = Estimate(step, RATES[options.gpu], length, row.shape)
    print(f"{name} on an emulated {options.gpu}, {'after ' if row.prompts else ''}{count} × {length:,} tokens\n")
    print_profile(estimate)
    total = estimate.total()
    counts = [total.launches, estimate.host_waits]
    if row.prompts:
        sizes = [f"{size / 1e9:,.1f}" for size in (total.bytes, packed_bytes(row.shape, count))]
        return [*(f"{number:,}" for number in counts), *sizes, f"{count / estimate.seconds:,.0f}"]
    sums = [estimate.total("GEMM").flops / 1e12, total.bytes / 1e9, count * length / estimate.seconds]
    return [f"{number:,.0f}" for number in [*counts, len(step.waits_among_blocks()), *sums]]


def setting(text: str) -> tuple[str, object]:
    key, value = text.split("=", 1)
    try:
        return key, json.loads(value)
    except json.JSONDecodeError:
        return key, value


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    workbench.add_names(parser, "ROW", ROWS, list(TABLE))
    parser.add_argument("--gpu", choices=RATES, default="h100")
    parser.add_argument("--rows", type=int, default=8, help="examples of a training step")
    parser.add_argument("--length", type=int, default=2048, help="of each")
    parser.add_argument("--set", type=setting, action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    if options.rows < 1 or options.length < 2:
        parser.error("give at least one row, of at least two tokens")
    tables: dict[str, list[list[str]]] = {}
    for name in options.names:
        tables.setdefault("Decoding" if ROWS[name].prompts else "Training", []).append(
            [name, *estimate_row(name, options)]
        )
    for title, rows in tables.items():
        head = [title, *HEADS[title]]
        print("".join(f"| {' | '.join(cells)} |\n" for cells in [head, ["---"] * len(head), *rows]))


if __name__ == "__main__":
    main()
