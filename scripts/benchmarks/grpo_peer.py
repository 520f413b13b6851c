"""Trains with TRL's GRPOTrainer in a process of its own, and prints each step as JSON."""

import argparse
import time
from pathlib import Path
from typing import Any

import datasets
import peer
import peft
import transformers
import trl
from workbench import read_jsonl


def digits(completions: list[Any], **_: Any) -> list[float]:
    """As grpo.py's reward."""
    return [
        float(sum(map(str.isdigit, turns[0]["content"])) + len(turns[0]["content"]) / 1000) for turns in completions
    ]


class Clock(transformers.TrainerCallback):  # type: ignore[misc]
    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self.started = time.monotonic()

    def on_log(self, *_: Any, logs: dict[str, float], **__: Any) -> None:
        if "loss" in logs:
            peer.report(self.started, answer_tokens=logs["completions/mean_length"], entropy=logs["entropy"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("rows", type=Path)
    for name in ["--prompts", "--generations", "--max-tokens"]:
        parser.add_argument(name, type=int, required=True)
    parser.add_argument("--micro-batches", type=int, default=1)
    parser.add_argument(
        "--quantization", choices=["nf4", "rounded"], default="nf4", help="rounded is none, with NF4's values"
    )
    parser.add_argument("--recompute", action="store_true")
    options = parser.parse_args()
    base = peer.load_base(options.model, options.quantization == "nf4")
    if options.quantization == "rounded":
        peer.round_to_nf4(base)
    settings = trl.GRPOConfig(
        output_dir=options.rows.with_name("trl"),
        per_device_train_batch_size=options.prompts * options.generations // options.micro_batches,
        gradient_accumulation_steps=options.micro_batches,
        num_generations=options.generations,
        max_completion_length=options.max_tokens,
        shuffle_dataset=False,
        num_train_epochs=1,
        optim="adamw_torch_fused",
        use_cpu=True,
        bf16=False,
        gradient_checkpointing=options.recompute,
        logging_steps=1,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    trainer = trl.GRPOTrainer(
        peft.get_peft_model(base, peft.LoraConfig(r=16, lora_alpha=32, target_modules="all-linear")),
        digits,
        args=settings,
        train_dataset=datasets.Dataset.from_list(read_jsonl(options.rows)),
        processing_class=transformers.AutoTokenizer.from_pretrained(options.model),
        callbacks=[Clock()],
    )
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.train()


if __name__ == "__main__":
    main()
