"""Measures tokens a second on GPUs, with the fast kernels and with the reference kernels, and prints the ratio.

The work: Llama 3.1 8B's shape, NF4, bfloat16, rank 16, and for each rank four micro-batches of 2 x 2048 tokens a
step. The model's random weights take 16 GB under TMPDIR.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

import workbench

ROWS_A_RANK = 8
STEPS = 4


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=1)
    parser.add_argument("--shape", choices=workbench.SHAPES, default="llama-3.1-8b")
    parser.add_argument("--length", type=int, default=2048)
    parser.add_argument("--recompute", action="store_true", help="in every run, for GPUs with less than 48 GB")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--dtype", default="auto")
    options = parser.parse_args()
    shape = workbench.SHAPES[options.shape]
    batch_size = ROWS_A_RANK * options.ranks
    with tempfile.TemporaryDirectory() as scratch:
        rows = workbench.write_rows(Path(scratch, "rows.jsonl"), batch_size * STEPS, options.length, shape.vocabulary)
        settings = {
            "model.path": workbench.write_model(Path(scratch, "model"), shape),
            "model.dtype": options.dtype,
            "data.train": rows,
            "data.max_length": options.length,
            "train.batch_size": batch_size,
            "train.micro_batch_tokens": 2 * options.length,
            "distributed.device": options.device,
        }

        def measure(kernels: str, recompute: bool) -> float:
            variant = {**settings, "distributed.kernels": kernels, "train.gradient_checkpointing": recompute}
            _, steps = workbench.train(Path(scratch, "output"), variant, options.ranks)
            rate = statistics.median(float(step["tokens"] / step["seconds"]) for step in steps[1:]) / int(options.ranks)
            print(f"{kernels} kernels, {'with' if recompute else 'no'} recomputation: {rate:.0f} tokens/s a rank")
            return rate

        if not options.recompute:
            measure("fast", recompute=False)
        # The reference keeps every dequantized weight and score matrix of a graph, so it fits only a block at a time.
        print(f"fast over reference: {measure('fast', recompute=True) / measure('reference', recompute=True):.2f}x")


if __name__ == "__main__":
    main()
