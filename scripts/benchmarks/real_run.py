"""Trains QDoRA on SmolLM2 and GSM8K for ten steps on two ranks, and has PEFT and transformers measure the result."""

import argparse
import sys
import tempfile
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
import workbench
from gsm8k import read_answers
from peer import load_base

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def measure_loss(model: Any, folder: Path, rows: list[dict[str, str]]) -> float:
    """Over every token that reaches into the completion, and EOS."""
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(folder)
    total, targets = 0.0, 0
    for row in rows:
        encoded = tokenizer(row["prompt"] + row["completion"], return_offsets_mapping=True)
        ids = torch.tensor([*encoded.input_ids, tokenizer.eos_token_id])
        scored = torch.tensor([end > len(row["prompt"]) for _, end in encoded.offset_mapping] + [True])[1:]
        with torch.no_grad():
            losses = torch.nn.functional.cross_entropy(model(ids[None]).logits[0, :-1], ids[1:], reduction="none")
        total += float(losses[scored].sum())
        targets += int(scored.sum())
    return total / targets


def main() -> None:
    transformers.logging.disable_progress_bar()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with GSM8K's train.jsonl and test.jsonl")
    parser.add_argument("--held-out", type=int, default=32, help="the first rows of test.jsonl")
    options = parser.parse_args()
    held_out = read_answers(options.data / "test.jsonl")[: options.held_out]
    with tempfile.TemporaryDirectory() as scratch:
        settings = {
            "model.path": MODEL,
            "model.dtype": "float32",
            "adapter.type": "dora",
            "data.train": workbench.write_jsonl(
                Path(scratch, "train.jsonl"), read_answers(options.data / "train.jsonl")
            ),
            "data.eval": workbench.write_jsonl(Path(scratch, "eval.jsonl"), held_out),
            "train.batch_size": 8,
            "train.max_steps": 10,
            "train.learning_rate": 1e-3,
        }
        _, lines = workbench.train(Path(scratch, "output"), settings, ranks=2)
        before, after = (line["eval_loss"] for line in lines if "eval_loss" in line)
        adapter, merged = Path(scratch, "output"), Path(scratch, "merged")
        # On a CPU with bfloat16, bitsandbytes' eval mode repacks the weights, and PEFT's DoRA then misreads them.
        theirs = measure_loss(peft.PeftModel.from_pretrained(load_base(MODEL), adapter).train(), adapter, held_out)
        merge = ["peftrun", "merge", adapter, "--onto", "quantized", "--output", merged]
        print(workbench.run(merge, ranks=2).stdout, end="")
        plain = transformers.AutoModelForCausalLM.from_pretrained(merged, dtype=torch.float32)
        as_merged = measure_loss(plain, merged, held_out)
    print(f"Held-out loss: {before:.5f} -> {after:.5f}, {1 - after / before:.1%} lower")
    print(f"PEFT measures {theirs:.5f} for the adapter, {abs(theirs - after):.1e} away")
    print(f"transformers measures {as_merged:.5f} for the merged model, {abs(as_merged - after):.1e} away")
    sys.exit(0 if after < 0.95 * before and abs(theirs - after) < 5e-3 and abs(as_merged - after) < 5e-3 else 1)


if __name__ == "__main__":
    main()
