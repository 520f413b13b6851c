"""Distills a model into its NF4 self with TRL's GKDTrainer, in a process of its own, and prints each step as JSON."""

import argparse
import time
from pathlib import Path
from typing import Any

import datasets
import peer
import peft
import torch
import transformers
from trl.experimental import gkd
from workbench import read_jsonl


def stack_rows(rows: list[Any]) -> dict[str, Any]:
    batch = {name: torch.tensor([row[name] for row in rows]) for name in ["input_ids", "labels"]}
    return {**batch, "attention_mask": torch.ones_like(batch["labels"])}


class LossClock(transformers.TrainerCallback):  # type: ignore[misc]
    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self.started = time.monotonic()

    def on_log(self, *_: Any, logs: dict[str, float], **__: Any) -> None:
        if "loss" in logs:
            peer.report(self.started, loss=logs["loss"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("rows", type=Path, help="token ids and labels, all of one length")
    parser.add_argument("--batch-size", type=int, required=True)
    parser.add_argument("--beta", type=float, required=True)
    parser.add_argument("--micro-batches", type=int, default=1)
    parser.add_argument("--recompute", action="store_true")
    options = parser.parse_args()
    micro_batches = min(options.micro_batches, options.batch_size)
    settings = gkd.GKDConfig(
        output_dir=options.rows.with_name("trl"),
        lmbda=0.0,
        beta=options.beta,
        per_device_train_batch_size=options.batch_size // micro_batches,
        gradient_accumulation_steps=micro_batches,
        train_sampling_strategy="sequential",
        num_train_epochs=1,
        learning_rate=1e-6,
        optim="adamw_torch_fused",
        use_cpu=True,
        bf16=False,
        gradient_checkpointing=options.recompute,
        logging_steps=1,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    adapter = peft.LoraConfig(r=16, lora_alpha=32, target_modules="all-linear")
    trainer = gkd.GKDTrainer(
        model=peft.get_peft_model(peer.load_base(options.model), adapter),
        teacher_model=peer.load_base(options.model, is_nf4=False),
        args=settings,
        data_collator=stack_rows,
        train_dataset=datasets.Dataset.from_list(read_jsonl(options.rows)),
        processing_class=transformers.AutoTokenizer.from_pretrained(options.model),
        callbacks=[LossClock()],
    )
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.train()


if __name__ == "__main__":
    main()
