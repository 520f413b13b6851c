"""Compares published models of several families with transformers and PEFT, on GSM8K text.

It compares the token ids, and the loss before and after a few LoRA steps. The largest needs 13 GB of memory.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
import workbench

MODELS = ["openai-community/gpt2", "EleutherAI/pythia-70m", "Qwen/Qwen2.5-0.5B-Instruct", "Qwen/Qwen3-0.6B"]
MODELS += ["ibm-granite/granite-3.3-2b-instruct", "HuggingFaceTB/SmolLM3-3B"]
STEPS = 3


def their_loss(model: Any, rows: list[list[int]]) -> float:
    with torch.no_grad():
        sums = [float(model(torch.tensor([ids]), labels=torch.tensor([ids])).loss) * (len(ids) - 1) for ids in rows]
    return sum(sums) / sum(len(ids) - 1 for ids in rows)


def compare(name: str, texts: list[str], scored: int, scratch: Path) -> bool:
    try:
        tokenizer: Any = transformers.AutoTokenizer.from_pretrained(name)
    except OSError:
        print(f"| {name} | could not be downloaded | | | |", flush=True)
        return True
    rows = [[*tokenizer(text).input_ids, tokenizer.eos_token_id] for text in texts]

    def data(file: str, some: list[str]) -> Path:
        return workbench.write_jsonl(scratch / file, [{"text": text} for text in some])

    output = scratch / name.replace("/", "-")
    model = {"model.path": name, "model.quantization": "none", "model.dtype": "float32"}
    arguments = workbench.job_arguments(output, {**model, "data.train": data("all.jsonl", texts)})
    previewed = json.loads(workbench.run(["peftrun", "preview", *arguments, "--json", "--rows", len(texts)]).stdout)
    equal = sum(row["input_ids"] == ids for row, ids in zip(previewed["rows"], rows, strict=True))

    training = {
        "data.train": data("train.jsonl", texts[-2 * STEPS :]),
        "data.eval": data("eval.jsonl", texts[:scored]),
        "train.batch_size": 2,
        "train.learning_rate": 3e-4,
        "train.warmup": 0,
    }
    _, lines = workbench.train(output, {**model, **training})
    before, after = (line["eval_loss"] for line in lines if "eval_loss" in line)
    theirs = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    errors = [abs(before - their_loss(theirs, rows[:scored]))]
    errors.append(abs(after - their_loss(peft.PeftModel.from_pretrained(theirs, output), rows[:scored])))
    print(f"| {name} | {equal} of {len(rows)} | {before:.4f} | {after:.4f} | {max(errors):.1e} |", flush=True)
    return bool(equal == len(rows) and after < before and max(errors) < 1e-3)


def main() -> None:
    transformers.logging.disable_progress_bar()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with GSM8K's test.jsonl")
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--scored", type=int, default=4, help="the rows whose loss is compared")
    options = parser.parse_args()
    texts = [f"{row['question']}\n{row['answer']}" for row in workbench.read_jsonl(options.data / "test.jsonl")]
    print("| Model | Rows with equal ids | Loss | After training | Most from PEFT's |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        passed = [compare(name, texts, options.scored, Path(scratch)) for name in options.models]
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
