"""Adapters that PEFT has trained, each with a peftrun job that should retrace it."""

from dataclasses import dataclass, field

import pytest
import python_stack as stack
import torch
from harness import Float32Job

TOLERANCE = 5e-4
ROWS = stack.token_rows(22)
BATCHES = [ROWS[first : first + 4] for first in range(0, len(ROWS), 4)]


@dataclass
class Case:
    adapter: dict
    model: dict = field(default_factory=dict)
    base: dict = field(default_factory=dict)
    training: dict = field(default_factory=dict)


CASES = {
    "qlora": Case({}),
    "qdora": Case({"use_dora": True}, training={"warmup": 2, "weight_decay": 0.1}),
    "dora-unquantized-tied-with-biases": Case(
        {"use_dora": True, "target_modules": ["k_proj", "up_proj", "model.layers.1.mlp.down_proj"]},
        model={"tie_word_embeddings": True, "attention_bias": True, "mlp_bias": True, "head_dim": 14},
        base={"quantization": "none"},
        training={"schedule": "linear", "max_norm": 100.0},
    ),
    "rslora-single-quantization-in-many-files": Case(
        {"use_rslora": True, "r": 64, "lora_alpha": 16, "target_modules": r".*\.[12]\.self_attn\.(q|v)_proj"},
        model={"dtype": torch.bfloat16, "max_shard_size": "20KB"},
        base={"double_quant": False},
        training={"schedule": "constant", "warmup": 1},
    ),
    "saved-norms": Case({"modules_to_save": ["norm", "input_layernorm"]}),
    "dora-with-lora-plus": Case({"use_dora": True}, training={"ratio": 4.0}),
}


class Reference:
    def __init__(self, case, folder):
        self.case = case
        self.model_folder = stack.make_model(folder / "model", **case.model)
        start = stack.make_adapter(self.base(), folder / "start", **case.adapter)
        self.trained = stack.load_adapter(self.base(), start)
        self.history = stack.train(self.trained, BATCHES, 3e-3, **case.training)
        training = case.training
        settings = {
            "adapter.init_from": start,
            "data.shuffle": False,
            "train.batch_size": 4,
            "train.learning_rate": 3e-3,
            "train.schedule": training.get("schedule"),
            "train.warmup": training.get("warmup", 0),
            "train.weight_decay": training.get("weight_decay"),
            "train.max_grad_norm": training.get("max_norm"),
            "train.loraplus_ratio": training.get("ratio"),
            **{f"model.{key}": value for key, value in case.base.items()},
        }
        self.job = Float32Job(folder, self.model_folder, ROWS, settings)

    def base(self):
        return stack.load_base(self.model_folder, **self.case.base)

    def check(self, run):
        assert run.losses == pytest.approx(self.history["loss"], abs=TOLERANCE)
        assert run.column("grad_norm") == pytest.approx(self.history["grad_norm"], rel=1e-3)
        assert run.column("learning_rate") == pytest.approx(self.history["learning_rate"], rel=1e-9)
        stack.assert_same_logits(stack.load_adapter(self.base(), run.folder), self.trained, ROWS[:3], 2e-3)
