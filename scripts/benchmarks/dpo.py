"""Trains SmolLM2 on NF4 with SFT on GSM8K, then with DPO on pairs of a right and a wrong model-written solution."""

import argparse
import sys
import tempfile
from pathlib import Path

import gsm8k
import workbench

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
START_LOSS = 0.693147


def read_answers(path: Path) -> list[dict[str, str]]:
    """With the last line spelled as in the model-written solutions."""
    return [{**row, "completion": row["completion"].replace("####", "A:")} for row in gsm8k.read_answers(path)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with GSM8K's train.jsonl and example_model_solutions.jsonl")
    parser.add_argument("--sft-steps", type=int, default=4, help="of 8 rows")
    parser.add_argument("--dpo-steps", type=int, default=8, help="of 4 pairs")
    parser.add_argument("--held-out", type=int, default=32, help="pairs")
    parser.add_argument("--max-length", type=int, default=160, help="rows and pairs with more tokens are dropped")
    parser.add_argument("--ranks", type=int, default=2)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        shared = {"model.path": MODEL, "data.max_length": options.max_length, "train.warmup": 0}
        sft = {
            "data.train": workbench.write_jsonl(scratch / "sft.jsonl", read_answers(options.data / "train.jsonl")),
            "train.batch_size": 8,
            "train.max_steps": options.sft_steps,
            "train.learning_rate": 1e-3,
        }
        _, sft_lines = workbench.train(scratch / "sft", {**shared, **sft}, options.ranks)
        pairs = gsm8k.read_pairs(options.data / "example_model_solutions.jsonl")
        dpo = {
            "adapter.init_from": scratch / "sft",
            "data.train": workbench.write_jsonl(scratch / "pairs.jsonl", pairs),
            "data.eval": options.held_out,
            "train.objective": "dpo",
            "train.batch_size": 4,
            "train.max_steps": options.dpo_steps,
            "train.learning_rate": 1e-4,
        }
        _, lines = workbench.train(scratch / "dpo", {**shared, **dpo}, options.ranks)
    before, first, after = lines[0], lines[1], lines[-1]
    accuracy = after["eval_reward_accuracy"]
    error = (accuracy * (1 - accuracy) / options.held_out) ** 0.5
    print(f"SFT loss: {sft_lines[0]['loss']:.4f} -> {sft_lines[-1]['loss']:.4f}")
    print(f"First step: loss {first['loss']:.6f}, rewards {first['reward_chosen']} and {first['reward_rejected']}")
    print(f"Held-out loss: {before['eval_loss']:.6f} -> {after['eval_loss']:.6f}")
    print(f"Held-out reward accuracy on {options.held_out} pairs: {accuracy:.3f}, with a standard error of {error:.3f}")
    sys.exit(0 if abs(first["loss"] - START_LOSS) < 1e-6 else 1)


if __name__ == "__main__":
    main()
