"""A few blocks of each kind of mixer, at its family's widths. In place of experts, each has an MLP as wide as one."""

from pathlib import Path
from typing import Any

VOCABULARY = 8192
# The widths are the defaults of transformers' config classes.
GLM_47_FLASH = {
    "model_type": "glm4_moe_lite",
    "num_hidden_layers": 2,
    "mlp_layer_types": ["dense"] * 2,
    "intermediate_size": 1536,
}
DEEPSEEK_V3 = {"model_type": "deepseek_v3", "num_hidden_layers": 1, "intermediate_size": 2048}
LFM2 = {"model_type": "lfm2", "num_hidden_layers": 2, "layer_types": ["conv", "full_attention"]}
KIMI_LINEAR = {
    "model_type": "kimi_linear",
    "num_hidden_layers": 2,
    "layer_types": ["linear_attention", "full_attention"],
    "mlp_layer_types": ["dense"] * 2,
    "intermediate_size": 1024,
    **dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id"]),
}
QWEN4 = {
    "model_type": "qwen4_text",
    "num_hidden_layers": 2,
    "layer_types": ["linear_attention", "full_attention"],
    "intermediate_size": 512,
}


def write_model(folder: Path, settings: dict[str, Any]) -> Path:
    """With random bfloat16 weights."""
    import torch
    import transformers

    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(**settings, vocab_size=VOCABULARY)
    transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    return folder
