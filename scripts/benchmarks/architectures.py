"""Large models of any family, by transformers' own config and tensors. No weight is allocated."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Architecture:
    model_type: str
    changes: Mapping[str, object] = field(default_factory=dict)  # To the defaults of its config class.

    def config(self) -> Any:
        import transformers

        return transformers.AutoConfig.for_model(self.model_type, dtype="bfloat16", **self.changes)

    def write_config(self, folder: Path) -> Path:
        self.config().save_pretrained(folder)
        return folder

    def sizes(self) -> dict[str, tuple[int, ...]]:
        """Of all that it stores, with the experts fused."""
        import torch
        import transformers

        with torch.device("meta"):
            model = transformers.AutoModelForCausalLM.from_config(self.config())
        return {name: tuple(tensor.shape) for name, tensor in model.state_dict().items()}


DEEPSEEK_V3 = Architecture("deepseek_v3")
GLM_45_AIR = Architecture("glm4_moe", {"head_dim": 128, "attention_bias": True})
# All but the routed experts and their routers.
BESIDE_EXPERTS = {"adapter.targets": r".*\.(self_attn|shared_experts|mlp)\.\w*proj\w*"}
