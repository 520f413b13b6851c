"""Trains with transformers + PEFT + bitsandbytes, in processes of its own, and prints each step as JSON.

The rows are taken in their order. Rows of token ids get a plain loop, which under mpirun runs on gloo ranks. The other
objectives get TRL.
"""

import argparse
import contextlib
import json
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import peft
import torch
import transformers
from workbench import read_jsonl

IGNORED = -100
RANK = int(os.environ.get("OMPI_COMM_WORLD_RANK", "0"))
RANKS = int(os.environ.get("OMPI_COMM_WORLD_SIZE", "1"))


def load_base(
    model: str, is_nf4: bool = True, storage: Any = torch.uint8, dtype: Any = torch.float32, device: str = "cpu"
) -> Any:
    quantization = transformers.BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_use_double_quant=True,
        bnb_4bit_compute_dtype=dtype,
        bnb_4bit_quant_storage=storage,
    )
    return transformers.AutoModelForCausalLM.from_pretrained(
        model,
        dtype=dtype,
        quantization_config=quantization if is_nf4 else None,
        device_map=device,
        attn_implementation="sdpa",
    )


def round_to_nf4(base: Any) -> None:
    """Gives an unquantized base the values of a quantized one, so that the two have the same loss."""
    from bitsandbytes.functional import dequantize_4bit, quantize_4bit

    for name, weight in base.model.layers.named_parameters():
        if weight.dim() > 1 and "_proj" in name:
            for matrix in weight.detach().view(-1, *weight.shape[-2:]):
                matrix.copy_(dequantize_4bit(*quantize_4bit(matrix, quant_type="nf4", compress_statistics=True)))


def all_linear(base: Any) -> dict[str, Any]:
    """LoraConfig's targets. transformers fuses a block's experts into parameters, which are named apart."""
    fused = {name.split(".", 3)[3] for name, _ in base.named_parameters() if ".experts." in name}
    if not fused:
        return {"target_modules": "all-linear"}
    return {"target_modules": [f"{name}_proj" for name in "qkvo"], "target_parameters": sorted(fused)}


def report(started: float, **figures: float) -> None:
    if RANK == 0:
        print(json.dumps({**figures, "started": started, "seconds": time.monotonic() - started}), flush=True)


def shard(model: Any) -> Any:
    """As ZeRO-3: a block is whole only while it computes."""
    from torch.distributed.fsdp import fully_shard

    mesh = torch.distributed.init_device_mesh("cpu", (RANKS,))
    for block in model.get_base_model().model.layers:
        fully_shard(block, mesh=mesh)
    return fully_shard(model, mesh=mesh)


@contextlib.contextmanager
def reducing(model: Any, is_on: bool) -> Iterator[None]:
    """Gradients cross the network only after a step's last micro-batch."""
    if hasattr(model, "set_requires_gradient_sync"):
        model.set_requires_gradient_sync(is_on)
    with model.no_sync() if hasattr(model, "no_sync") and not is_on else contextlib.nullcontext():
        yield


def loss_of(model: Any, rows: list[Any], device: str) -> Any:
    """Padding at the end needs no mask under causal attention, and no logit is computed before the first target."""

    def padded(lists: list[list[int]], value: int) -> Any:
        return torch.nn.utils.rnn.pad_sequence([torch.tensor(ids) for ids in lists], True, value)

    ids = padded([row["input_ids"] for row in rows], 0)
    labels = padded([row.get("labels", row["input_ids"]) for row in rows], IGNORED)
    first = max(0, int((labels != IGNORED).any(0).nonzero()[0]) - 1)
    ids, labels = ids.to(device), labels.to(device)
    return model(input_ids=ids, labels=labels[:, first:], logits_to_keep=ids.size(1) - first, use_cache=False).loss


def train_sft(model: Any, rows: list[Any], options: argparse.Namespace) -> None:
    if RANKS > 1:
        torch.distributed.init_process_group("gloo", options.meeting_file.as_uri(), rank=RANK, world_size=RANKS)
        if options.unsharded:
            model = torch.nn.parallel.DistributedDataParallel(model, broadcast_buffers=False)
        else:
            model = shard(model)
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(parameters, 2e-4, weight_decay=0, fused=True)
    count = options.micro_batches
    for first in range(0, len(rows), options.batch_size):
        started = time.monotonic()
        mine = rows[first + RANK : first + options.batch_size : RANKS]
        total = torch.zeros((), device=options.device)
        for index in range(count):
            with reducing(model, index == count - 1):
                # As Trainer's bf16 does, so that the float32 adapter multiplies in 16 bits too.
                with torch.autocast(options.device, torch.bfloat16, enabled=options.dtype == "bfloat16"):
                    loss = loss_of(model, mine[index::count], options.device) / count
                loss.backward()
            total += loss.detach()
        torch.nn.utils.clip_grad_norm_(parameters, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        if RANKS > 1:
            torch.distributed.all_reduce(total)
        report(started, loss=total.item() / RANKS)
    if RANKS > 1:
        torch.distributed.destroy_process_group()


def trl_trainer(objective: str) -> tuple[Any, Any, dict[str, Any]]:
    """Its class, its config's class, and the settings that make it peftrun's default."""
    import trl

    if objective == "dpo":
        return trl.DPOTrainer, trl.DPOConfig, {"learning_rate": 5e-6}
    if objective == "kto":
        return trl.KTOTrainer, trl.KTOConfig, {}
    from trl.experimental import cpo, orpo

    if objective == "orpo":
        return orpo.ORPOTrainer, orpo.ORPOConfig, {}
    return cpo.CPOTrainer, cpo.CPOConfig, {"loss_type": "simpo", "beta": 2.0, "cpo_alpha": 0.0}


def train_with_trl(model: Any, rows: list[Any], options: argparse.Namespace) -> None:
    import datasets

    class Clock(transformers.TrainerCallback):  # type: ignore[misc]
        def on_step_begin(self, *_: Any, **__: Any) -> None:
            self.started = time.monotonic()

        def on_log(self, *_: Any, logs: dict[str, float], **__: Any) -> None:
            if "loss" in logs:
                chosen = {"logp_chosen": logs["logps/chosen"]} if "logps/chosen" in logs else {}
                report(self.started, loss=logs["loss"], **chosen)

    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    tokenizer.bos_token = None  # ORPO and CPO would add it, although this tokenizer does not.
    trainer_type, config_type, own_settings = trl_trainer(options.objective)
    settings = config_type(
        output_dir=options.rows.with_name("trl"),
        per_device_train_batch_size=options.batch_size,
        train_sampling_strategy="sequential",
        num_train_epochs=1,
        max_length=model.config.max_position_embeddings,
        optim="adamw_torch_fused",
        use_cpu=True,
        bf16=False,
        gradient_checkpointing=options.recompute,
        logging_steps=1,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        **own_settings,
    )
    # KTOTrainer would shuffle the rows, whatever its sampler.
    with mock.patch.object(datasets.Dataset, "shuffle", lambda dataset, **_: dataset):
        trainer = trainer_type(
            model,
            args=settings,
            train_dataset=datasets.Dataset.from_list(rows),
            processing_class=tokenizer,
            callbacks=[Clock()],
        )
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.train()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("rows", type=Path)
    parser.add_argument("--batch-size", type=int, required=True, help="rows a step, over all ranks")
    parser.add_argument("--objective", choices=["sft", "dpo", "kto", "orpo", "simpo"], default="sft")
    parser.add_argument("--micro-batches", type=int, default=1, help="of each rank's step")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="cuda is for one rank and SFT")
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32")
    parser.add_argument(
        "--quantization",
        choices=["nf4", "none", "rounded"],
        default="nf4",
        help="rounded is none, with NF4's values",
    )
    parser.add_argument("--compile", action="store_true", help="each block, during the first step")
    parser.add_argument("--dora", action="store_true")
    parser.add_argument("--recompute", action="store_true")
    parser.add_argument("--unsharded", action="store_true", help="DDP in place of FSDP2")
    parser.add_argument("--meeting-file", type=Path, help="a new file, through which the ranks find each other")
    options = parser.parse_args()

    # FSDP2 shards the codes only if they pass for the type of the parameters beside them.
    storage = torch.float32 if RANKS > 1 and not options.unsharded else torch.uint8
    base = load_base(
        options.model, options.quantization == "nf4", storage, getattr(torch, options.dtype), options.device
    )
    if options.quantization == "rounded":
        round_to_nf4(base)
    if options.recompute:
        base.gradient_checkpointing_enable({"use_reentrant": False})
    config = peft.LoraConfig(r=16, lora_alpha=32, use_dora=options.dora, **all_linear(base))
    rows = read_jsonl(options.rows)
    train = train_sft if options.objective == "sft" else train_with_trl
    model = peft.get_peft_model(base, config).train()
    if options.compile:
        for block in base.model.layers:
            block.compile()
    train(model, rows, options)


if __name__ == "__main__":
    main()
