"""Compares the bytes that `peftrun plan` predicts for a CPU rank with the peak of the real run, on differing jobs.

Each job takes two steps with random weights. It fails if a prediction is off by more than 15%.
"""

import argparse
import dataclasses
import json
import random
import string
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import tokenizers
import workbench
from workbench import Shape

TOLERANCE = 0.15
STEPS = 2
SMOLLM2 = workbench.SHAPES["smollm2-135m"]
WIDE = Shape(2048, 5632, 6, 32, 4, 32000, tied=False)
NARROW = Shape(256, 1024, 12, 4, 2, 4096, tied=True)
KEPT: dict[str, object] = {"train.gradient_checkpointing": False}
RECOMPUTED: dict[str, object] = {"train.gradient_checkpointing": True}


@dataclass(frozen=True)
class Case:
    title: str
    shape: Shape
    rows: int  # Of a step.
    length: int
    settings: dict[str, object]
    ranks: int = 1


CASES = {
    "qlora": Case("135M, QLoRA, no recomputation", SMOLLM2, 1, 512, KEPT),
    "qdora": Case("135M, QDoRA, recomputation", SMOLLM2, 2, 128, {"adapter.type": "dora", **RECOMPUTED}, ranks=2),
    "int8": Case("Width 2048, int8, DoRA", WIDE, 1, 16, {"model.quantization": "int8", "adapter.type": "dora"}),
    "dense": Case("Width 2048, not quantized", WIDE, 4, 4, {"model.quantization": "none"}, ranks=4),
    "long": Case("Width 256, a long row, recomputation", dataclasses.replace(NARROW, layers=4), 1, 4096, RECOMPUTED),
    "sweep": Case(
        "Width 256, 4 micro-batches a sweep, SSF",
        NARROW,
        8,
        256,
        {"adapter.type": "ssf", "train.micro_batch_tokens": 256},
        ranks=2,
    ),
    "bfloat16": Case(
        "Width 256, bfloat16, DoRA with dropout",
        NARROW,
        4,
        256,
        {"model.dtype": "bfloat16", "adapter.type": "dora", "adapter.dropout": 0.1},
    ),
    "dpo": Case("Width 256, DPO", NARROW, 2, 256, {"train.objective": "dpo"}),
    "tables": Case(
        "Width 576, tables trained in full",
        dataclasses.replace(SMOLLM2, layers=2),
        1,
        128,
        {"adapter.modules_to_save": ["lm_head"]},
    ),
    "rank": Case("Width 256, rank 512, with evaluation", NARROW, 2, 32, {"adapter.rank": 512, "data.eval": 1}, ranks=2),
    "experts": Case("Width 256, 8 experts", dataclasses.replace(NARROW, layers=6, experts=8), 4, 256, KEPT),
}


def write_pairs(path: Path, model: Path, count: int, length: int) -> Path:
    """With a tokenizer that makes a token of each letter. A quarter of each side is the prompt."""
    vocabulary = {token: index for index, token in enumerate(["<end>", *string.ascii_letters])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    tokenizer.add_special_tokens(["<end>"])
    tokenizer.save(str(model / "tokenizer.json"))
    (model / "tokenizer_config.json").write_text(json.dumps({"eos_token": "<end>"}))
    draw = random.Random(0)
    sizes = {"prompt": length // 4, "chosen": length * 3 // 4 - 1, "rejected": length * 3 // 4 - 1}
    rows = [
        {name: "".join(draw.choices(string.ascii_letters, k=size)) for name, size in sizes.items()}
        for _ in range(count)
    ]
    return workbench.write_jsonl(path, rows)


def measure(case: Case, scratch: Path) -> tuple[int, int]:
    """The predicted bytes and the measured ones."""
    model = workbench.write_model(scratch / "model", case.shape)
    rows, count = scratch / "rows.jsonl", STEPS * case.rows
    if case.settings.get("train.objective") == "dpo":
        write_pairs(rows, model, count, case.length)
    else:
        workbench.write_rows(rows, count, case.length, case.shape.vocabulary)
    settings = {
        "model.path": model,
        "data.train": rows,
        "data.max_length": case.length,
        "train.batch_size": case.rows,
        "distributed.device": "cpu",
        **case.settings,
    }
    plan = workbench.plan(scratch / "output", settings, "--ranks", case.ranks)
    return plan["bytes_per_rank"], workbench.train(scratch / "output", settings, case.ranks)[0].peak_bytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    workbench.add_names(parser, "JOB", CASES, list(CASES))
    errors = []
    names = parser.parse_args().names
    print("| Job | Ranks | Tokens a step | Predicted | Measured | Error |\n|---|---|---|---|---|---|")
    for case in (CASES[name] for name in names):
        with tempfile.TemporaryDirectory() as scratch:
            predicted, measured = measure(case, Path(scratch))
        errors.append(predicted / measured - 1)
        sizes = f"{predicted / 2**20:.0f} MiB | {measured / 2**20:.0f} MiB"
        print(
            f"| {case.title} | {case.ranks} | {case.rows} × {case.length} | {sizes} | {errors[-1]:+.1%} |", flush=True
        )
    if max(map(abs, errors)) > TOLERANCE:
        sys.exit(f"a prediction is off by more than {TOLERANCE:.0%}")


if __name__ == "__main__":
    main()
