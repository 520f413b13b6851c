"""A few blocks with latent attention at its published widths. Each has one MLP, as wide as its shared expert."""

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


def write_model(folder: Path, settings: dict[str, Any]) -> Path:
    """With random bfloat16 weights."""
    import torch
    import transformers

    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(**settings, vocab_size=VOCABULARY)
    transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    return folder
