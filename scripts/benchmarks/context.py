"""Measures a CPU rank's peak memory on one row of growing length, and fails unless it grows linearly.

The work: one QLoRA step with recomputation, in float32, at SmolLM2-135M's width and vocabulary. Few blocks leave a
tensor of length x length or length x vocabulary nothing to hide behind.
"""

import argparse
import dataclasses
import sys
import tempfile
from pathlib import Path

import workbench
from turns import Steps, Work

MOST_BEND = 1.25  # The later growth over the earlier. A length x length tensor alone would give 2.4.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lengths", type=int, nargs=2, default=[1024, 10240], help="their middle is measured too")
    parser.add_argument("--layers", type=int, default=2)
    parser.add_argument("--shape", choices=workbench.SHAPES, default="smollm2-135m")
    options = parser.parse_args()
    shape = dataclasses.replace(workbench.SHAPES[options.shape], layers=options.layers)
    short, long = options.lengths
    peaks: dict[int, int] = {}
    slopes: list[float] = []
    print("| Tokens | Peak memory | For each token more |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        model = workbench.write_model(scratch / "model", shape)
        for length in (short, (short + long) // 2, long):
            work = Work(model, Steps.of_random_rows(scratch, 0, 1, length, shape.vocabulary), recompute=True)
            peak = workbench.train(scratch / "output", {**work.settings(), "data.max_length": length})[0].peak_bytes
            if peaks:
                slopes.append((peak - peaks[max(peaks)]) / (length - max(peaks)))
            peaks[length] = peak
            growth = f"{slopes[-1] / 1e3:.1f} kB" if slopes else ""
            print(f"| {length} | {peak / 1e6:.0f} MB | {growth} |", flush=True)
    logits = 4 * shape.vocabulary
    print(f"\nA token's logits would take {logits / 1e3:.0f} kB, and its scores {4 * shape.heads * long / 1e3:.0f} kB.")
    if slopes[1] > MOST_BEND * slopes[0] or max(slopes) > logits / 2:
        sys.exit("memory grows faster than a block's activations")


if __name__ == "__main__":
    main()
