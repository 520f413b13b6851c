"""A tiny model of each family, with every window, cap and expert that the family can have."""

import json

import peft
import python_stack as stack
import torch
import transformers
from harness import ROOT
from safetensors.torch import load_file, save_file

FAMILIES = [file.stem for file in sorted((ROOT / "lib/model/families").glob("*.cpp"))]

# Each is set where the family's config has it.
FEATURES = {
    "sliding_window": 5,
    "use_sliding_window": True,
    "max_window_layers": 1,
    "attn_logit_softcapping": 1.5,
    "final_logit_softcapping": 4.0,
    "query_pre_attn_scalar": 7,
    "head_dim": 14,
    "n_inner": 76,  # With AVX-512, bitsandbytes misreads a width such as 160, which 32 divides and 64 does not.
    "num_local_experts": 5,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 22,
    "mlp_only_layers": [1],
    "scale_attn_by_inverse_layer_idx": True,
    "pad_token_id": None,
    "bos_token_id": 256,
    "eos_token_id": 257,
}
GEMMA3_ROPES = {
    "full_attention": {"rope_type": "linear", "factor": 3.0, "rope_theta": 500.0},
    "sliding_attention": {"rope_type": "default", "rope_theta": 20.0},
}
LONGROPE = {"short_factor": [1.0, 1.1, 1.3, 1.5], "long_factor": [1.5, 2.0, 4.0, 7.0]}
OWN_SETTINGS = {
    "gemma3_text": {"sliding_window_pattern": 3, "rope_parameters": GEMMA3_ROPES},
    "gpt_neox": {"rope_parameters": {"rope_type": "default", "rope_theta": 50.0, "partial_rotary_factor": 0.4}},
    "phi3": {
        "original_max_position_embeddings": 16,  # Some rows are longer, and some are not.
        "rope_parameters": {"rope_type": "longrope", "rope_theta": 50.0, "partial_rotary_factor": 0.8, **LONGROPE},
    },
}


def tiny_config(family, **changes):
    if family == "gemma3":
        sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
        vision = transformers.SiglipVisionConfig(image_size=8, patch_size=4, vision_use_head=False, **sizes)
        text = tiny_config("gemma3_text", **changes)
        return transformers.Gemma3Config(
            text_config=text, vision_config=vision, mm_tokens_per_image=4, image_token_index=-1
        )
    defaults = transformers.AutoConfig.for_model(family)
    settings = {key: value for key, value in {**stack.TINY, **FEATURES}.items() if hasattr(defaults, key)}
    own = json.loads(json.dumps(OWN_SETTINGS.get(family, {})))  # transformers edits what it is given.
    return transformers.AutoConfig.for_model(family, **{**settings, **own, **changes})


def make_model(folder, family, **changes):
    return stack.make_model(folder, config=tiny_config(family, **changes))


def has_experts(family):
    return hasattr(transformers.AutoConfig.for_model(family), "num_experts_per_tok")


def make_expert_adapter(model, folder, rank=3):
    """On attention, routers and experts, with a pair for each expert's layer. PEFT reads that but cannot write it."""
    torch.manual_seed(1)
    weights = load_file(model / "model.safetensors")
    shapes = {
        name[: -len(".weight")]: weight.shape
        for name, weight in weights.items()
        if weight.ndim == 2 and ".layers." in name
    }
    tensors = {}
    for path, (outputs, inputs) in shapes.items():
        tensors[f"base_model.model.{path}.lora_A.weight"] = 0.1 * torch.randn(rank, inputs)
        tensors[f"base_model.model.{path}.lora_B.weight"] = 0.05 * torch.randn(outputs, rank)
    targets = sorted({path.split(".")[-1] for path in shapes})
    peft.LoraConfig(r=rank, lora_alpha=8, target_modules=targets, task_type="CAUSAL_LM").save_pretrained(folder)
    save_file(tensors, folder / "adapter_model.safetensors")
    return folder


def keep_gate_and_up_apart(model):
    """PEFT fuses the two pairs with a block-diagonal B. Holding its zeros makes it train as the two do."""
    for name, parameter in model.named_parameters():
        if "experts" in name and "lora_B" in name:
            parameter.register_hook(lambda gradient, used=parameter != 0: gradient * used)
    return model
