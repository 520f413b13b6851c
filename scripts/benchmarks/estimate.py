"""Estimates a training step's speed on a GPU, by kernel, from its record on the emulator. It measures nothing.

The work: NF4, and LoRA of rank 16 on all linear layers, unless settings say otherwise.
"""

import argparse
import json
import tempfile
from pathlib import Path

import workbench
from recording import RecordedJob
from speed_model import RATES, Estimate, Work

SMALLEST_SHARE = 0.005  # Of the time, for a row of its own.


def print_estimate(estimate: Estimate, tokens: int, gemm_rate: float) -> None:
    total, gemms = estimate.total(), estimate.total("GEMM")
    rows, rest = {}, Work()
    for name, work in sorted(estimate.by_kernel.items(), key=lambda item: -item[1].seconds):
        if work.seconds >= SMALLEST_SHARE * total.seconds:
            rows[name] = work
        else:
            rest.add(work)
    rows |= {"other kernels": rest, "idle, behind the host": Work(seconds=estimate.seconds - total.seconds)}
    print("| Kernel | Launches | TFLOP | GB moved | Estimated ms | Share |\n" + "|---" * 6 + "|")
    for name, work in rows.items():
        sizes = f"{work.launches:,} | {work.flops / 1e12:.1f} | {work.bytes / 1e9:,.0f} | {1e3 * work.seconds:,.0f}"
        print(f"| {name} | {sizes} | {work.seconds / estimate.seconds:.1%} |")
    print(
        f"\nRecorded: {total.launches:,} launches, {estimate.host_waits} host waits, "
        f"{gemms.flops / 1e12:.0f} TFLOP in GEMMs, {total.bytes / 1e9:,.0f} GB moved.\n"
        f"Estimated: {tokens / estimate.seconds:,.0f} tokens/s. "
        f"The GEMMs' FLOPs alone allow {tokens * gemm_rate / gemms.flops:,.0f}.\n"
    )


def setting(text: str) -> tuple[str, object]:
    key, value = text.split("=", 1)
    try:
        return key, json.loads(value)
    except json.JSONDecodeError:
        return key, value


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    workbench.add_names(parser, "MODEL", workbench.SHAPES, ["llama-3.1-8b", "qwen3-30b-a3b"])
    parser.add_argument("--gpu", choices=RATES, default="h100")
    parser.add_argument("--rows", type=int, default=8, help="of a step")
    parser.add_argument("--length", type=int, default=2048)
    parser.add_argument("--set", type=setting, action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    if options.rows < 1 or options.length < 2:
        parser.error("give at least one row, of at least two tokens")
    rates = RATES[options.gpu]
    for name in options.names:
        shape = workbench.SHAPES[name]
        job = RecordedJob(shape, [options.length] * options.rows, options.gpu, settings=dict(options.set))
        with tempfile.TemporaryDirectory() as scratch:
            step = job.record_step(Path(scratch))
        print(f"{name} on an emulated {options.gpu}, {options.rows} × {options.length:,} tokens a step\n")
        estimate = Estimate(step, rates, options.length, shape.head_size)
        print_estimate(estimate, options.rows * options.length, rates.narrow_flops)


if __name__ == "__main__":
    main()
