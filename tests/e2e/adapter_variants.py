"""Every kind of adapter that PEFT writes for a Llama, on the base that it belongs to."""

from dataclasses import dataclass, field

import python_stack as stack
import torch
from harness import peftrun
from safetensors.torch import load_file

TIED = {"tie_word_embeddings": True}
BIASED = {"attention_bias": True, "mlp_bias": True}
EMBEDDINGS = ["embed_tokens", "lm_head"]
GROWN = stack.VOCABULARY + 2
TRAINING = {"train.batch_size": 4, "train.epochs": 2, "train.learning_rate": 1e-2, "train.warmup": 0}


def merged(adapter, quantized=False):
    """With `quantized`, exactly the model that was trained on a quantized base."""
    flags = ["--onto", "quantized"] if quantized else []
    peftrun("merge", adapter, "--output", adapter / "float32", "--dtype", "float32", *flags)
    return stack.load_merged(adapter / "float32")


@dataclass
class Variant:
    adapter: dict
    model: dict = field(default_factory=dict)
    vocabulary: int | None = None  # Resized to this before the adapter is made.
    legacy_file: dict | None = None  # torch.save's options.

    def load_base(self, folder):
        base = stack.load_base(folder, "none")
        if self.vocabulary:
            torch.manual_seed(2)
            base.resize_token_embeddings(self.vocabulary, mean_resizing=False)
        return base

    def make(self, folder):
        """Returns the folders of the model and of the adapter."""
        model = stack.make_model(folder / "model", **self.model)
        adapter = stack.make_adapter(self.load_base(model), folder / "adapter", **self.adapter)
        if self.legacy_file is not None:
            weights = adapter / "adapter_model.safetensors"
            torch.save(load_file(weights), adapter / "adapter_model.bin", **self.legacy_file)
            weights.unlink()
        return model, adapter

    def rows(self, count):
        """The first holds the last tokens of the vocabulary."""
        size = self.vocabulary or stack.VOCABULARY
        rows = [{"input_ids": [token % size for token in row["input_ids"]]} for row in stack.token_rows(count)]
        rows[0]["input_ids"] += [size - 1, 7, size - 2, size - 1]
        return rows


VARIANTS = {
    "lora in a zip .bin": Variant({}, legacy_file={}),
    "rslora in an old .bin": Variant({"use_rslora": True}, legacy_file={"_use_new_zipfile_serialization": False}),
    "dora on some layers": Variant(
        {
            "use_dora": True,
            "target_modules": ["q_proj", "down_proj"],
            "layers_to_transform": [0, 2],
            "exclude_modules": ["layers.2.mlp.down_proj"],
        },
        BIASED,
    ),
    "rank and alpha patterns": Variant(
        {"rank_pattern": {"q_proj": 2, r"layers\.1\.mlp\..*": 7}, "alpha_pattern": {"^model.layers.0.*k_proj": 40}}
    ),
    "lora on both embeddings, tied": Variant({"target_modules": [*EMBEDDINGS, "v_proj"]}, TIED),
    "dora on both embeddings": Variant({"target_modules": [*EMBEDDINGS, "v_proj"], "use_dora": True}),
    "saved head, norms and mlp, tied": Variant(
        {"target_modules": ["v_proj"], "modules_to_save": ["lm_head", "norm", "input_layernorm", "mlp"]},
        {**TIED, **BIASED},
    ),
    "saved embeddings that stay tied": Variant({"modules_to_save": EMBEDDINGS, "ensure_weight_tying": True}, TIED),
    "saved embedding of more rows, tied": Variant({"modules_to_save": ["embed_tokens"]}, TIED, GROWN),
    "embeddings resized but not trained": Variant({}, vocabulary=GROWN),
    "saved embeddings of fewer rows": Variant({"modules_to_save": EMBEDDINGS}, vocabulary=stack.VOCABULARY - 9),
    "trained tokens, tied": Variant({"trainable_token_indices": [GROWN - 1, 7, GROWN - 2]}, TIED, GROWN),
    "trained tokens in each table": Variant({"trainable_token_indices": {"embed_tokens": [7], "lm_head": [300, 7]}}),
    "all biases": Variant({"target_modules": ["k_proj", "up_proj"], "bias": "all"}, BIASED),
    "lora_bias on a base without biases": Variant({"target_modules": ["v_proj", "up_proj"], "lora_bias": True}),
}
