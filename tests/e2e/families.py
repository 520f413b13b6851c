"""A tiny model of each family, with every window, cap and expert that the family can have."""

import copy
import re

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
    "num_experts": 5,
    "n_routed_experts": 5,
    "routed_scaling_factor": 1.7,
    "shared_expert_intermediate_size": 26,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 10,
    "linear_value_head_dim": 6,
    "attention_dropout": 0.0,
    "residual_dropout": 0.0,
    "pad_token_id": None,
    "bos_token_id": 256,
    "eos_token_id": 257,
}
GEMMA3_ROPES = {
    "full_attention": {"rope_type": "linear", "factor": 3.0, "rope_theta": 500.0},
    "sliding_attention": {"rope_type": "default", "rope_theta": 20.0},
}
LONGROPE = {"short_factor": [1.0, 1.1, 1.3, 1.5], "long_factor": [1.5, 2.0, 4.0, 7.0]}
YARN = {"rope_type": "yarn", "rope_theta": 50.0, "factor": 16.0, "original_max_position_embeddings": 8}
# With the usual epsilon, the gated norm magnifies the rounding of heads this small a thousand times.
HYBRID = {"num_hidden_layers": 4, "head_dim": 16, "rms_norm_eps": 1e-3}
SLIDING, FULL = "sliding_attention", "full_attention"
GEMMA4 = {"global_head_dim": 24, "layer_types": [SLIDING, SLIDING, FULL], "initializer_range": 0.1}
KEYS_ARE_VALUES = {**GEMMA4, "attention_k_eq_v": True, "num_global_key_value_heads": 1}
SHARED_KEYS = {
    **GEMMA4,
    "num_hidden_layers": 6,
    "layer_types": [SLIDING, FULL, SLIDING, SLIDING, FULL, FULL],
    "num_kv_shared_layers": 3,
    "use_double_wide_mlp": True,
}
GRANITE = {"embedding_multiplier": 3.0, "attention_multiplier": 0.2, "residual_multiplier": 0.6, "logits_scaling": 1.5}
EXPERT_GROUPS = {"n_routed_experts": 6, "num_local_experts": 6, "n_group": 3, "topk_group": 2, "num_experts_per_tok": 3}
BEAM_ROPES = {SLIDING: {"rope_type": "default", "rope_theta": 20.0}, FULL: None}
OWN_SETTINGS = {
    "afmoe": {"global_attn_every_n_layers": 2, "route_scale": 1.7, "mup_enabled": True, "attention_bias": True},
    "apertus": {"attention_bias": True},
    "beam": {
        "num_experts": 6,
        "n_group": 3,
        "topk_group": 2,
        "num_experts_per_tok": 3,
        "mlp_layer_types": ["sparse", "dense", "sparse"],
        "rope_parameters": BEAM_ROPES,
        "attention_bias": True,
    },
    "cohere2": {"sliding_window_pattern": 3, "head_dim": 10, "logit_scale": 0.7},
    "ernie4_5": {"use_bias": True},
    # The form of 26B-A4B. That of E2B is in `gemma4`, and that of 12B and 31B in `gemma4_unified`.
    "gemma4_text": {**KEYS_ARE_VALUES, "hidden_size_per_layer_input": 0, "enable_moe_block": True, "top_k_experts": 2},
    "gemma4_unified_text": SHARED_KEYS,
    "glm4": {"head_dim": 12},
    "glm4_moe": {**EXPERT_GROUPS, "head_dim": 12, "attention_bias": True, "use_qk_norm": True, "n_shared_experts": 2},
    "gpt_oss": {"swiglu_limit": 1.2, "rope_parameters": {**YARN, "truncate": False}},
    "granite": GRANITE,
    "granitemoe": GRANITE,
    "hunyuan_v1_dense": {"rope_parameters": {"rope_type": "dynamic", "rope_theta": 50.0, "alpha": 4.0, "factor": 1.0}},
    "llama4_text": {
        "intermediate_size": 22,
        "intermediate_size_mlp": 76,
        "moe_layers": [0, 2],
        "no_rope_layer_interval": 2,
        "attention_chunk_size": 7,
        "floor_scale": 6,
        "attn_scale": 0.4,
        "attention_bias": True,
    },
    "minimax_m2": {"head_dim": 12, "rotary_dim": 6},
    "ministral": {"layer_types": [FULL, SLIDING, SLIDING]},
    "ministral3": {"sliding_window": None, "rope_parameters": {**YARN, "llama_4_scaling_beta": 0.4}},
    "muse_glimmer_text": {"qk_scale_factor": 1.6, "output_multiplier": 0.8, "post_norm_eps": 0.05},
    "nemotron": {"head_dim": 12, "attention_bias": True, "mlp_bias": True},
    "olmo3": {"layer_types": [SLIDING, FULL, SLIDING], "rope_parameters": {**GEMMA3_ROPES, FULL: YARN}},
    "phi": {"hidden_size": 48, "qk_layernorm": True},
    "qwen3_5_moe_text": HYBRID,
    "qwen3_5_text": HYBRID,
    "qwen3_next": HYBRID,
    "smollm3": {"no_rope_layer_interval": 2},
    "gemma3_text": {"sliding_window_pattern": 3, "rope_parameters": GEMMA3_ROPES},
    "gpt_neox": {"rope_parameters": {"rope_type": "default", "rope_theta": 50.0, "partial_rotary_factor": 0.4}},
    "phi3": {
        "original_max_position_embeddings": 16,  # Some rows are longer, and some are not.
        "rope_parameters": {"rope_type": "longrope", "rope_theta": 50.0, "partial_rotary_factor": 0.8, **LONGROPE},
    },
}


TOWER = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
QWEN_TOWER = {"hidden_size": 16, "intermediate_size": 16, "depth": 1, "num_heads": 2, "patch_size": 2}
QWEN_PARTS = {"vision_config": {**QWEN_TOWER, "out_hidden_size": 40, "num_position_embeddings": 4}}
GEMMA4_TOWER = {**TOWER, "num_key_value_heads": 2, "head_dim": 8, "patch_size": 2, "position_embedding_size": 4}
LLAMA4_PROJECTOR = {"projector_input_dim": 8, "projector_output_dim": 8, "vision_output_dim": 8}
# The decoder's family, its own settings, and the rest of the config.
MULTIMODAL = {
    "gemma3": (
        "gemma3_text",
        {},
        {
            "vision_config": {**TOWER, "image_size": 8, "patch_size": 4, "vision_use_head": False},
            "mm_tokens_per_image": 4,
            "image_token_index": -1,
        },
    ),
    "gemma4": (
        "gemma4_text",
        {
            **SHARED_KEYS,
            "attention_k_eq_v": False,
            "enable_moe_block": False,
            "hidden_size_per_layer_input": 6,
            "vocab_size_per_layer_input": stack.VOCABULARY,
            "pad_token_id": 0,
        },
        {
            "vision_config": {**GEMMA4_TOWER, "use_clipped_linears": True},
            "audio_config": {**TOWER, "subsampling_conv_channels": [4, 2], "output_proj_dims": 8},
        },
    ),
    "gemma4_unified": (
        "gemma4_unified_text",
        {**KEYS_ARE_VALUES, "num_hidden_layers": 3, "num_kv_shared_layers": 0, "pad_token_id": 0},
        {
            "vision_config": {"patch_size": 2, "mm_embed_dim": 8, "mm_posemb_size": 4, "output_proj_dims": 8},
            "audio_config": {"audio_embed_dim": 8},
        },
    ),
    "llama4": (
        "llama4_text",
        {"intermediate_size": 44},  # Wider than the hidden state, as they are published.
        {"vision_config": {**TOWER, **LLAMA4_PROJECTOR, "image_size": 8, "patch_size": 4}, "image_token_index": -1},
    ),
    "mistral3": (
        "ministral3",
        {},
        {
            "vision_config": {**TOWER, "model_type": "pixtral", "image_size": 8, "patch_size": 4},
            "image_token_index": -1,
        },
    ),
    "muse_glimmer": (
        "muse_glimmer_text",
        {},
        {
            "vision_config": {**TOWER, "patch_size": 2, "pos_emb_height": 2, "pos_emb_width": 2},
            "out_hidden_size": 64,
            "projector_hidden_size": 8,
        },
    ),
    "qwen3_5": ("qwen3_5_text", {}, QWEN_PARTS),
    "qwen3_5_moe": ("qwen3_5_moe_text", {}, QWEN_PARTS),
    "qwen3_vl": ("qwen3_vl_text", {}, QWEN_PARTS),
}
TOWERS = ".*(vision|visual|audio|multi_modal).*"
# Where PEFT reaches the experts only as parameters.
EXPERT_PARAMETERS = {
    "gemma4_text": ["experts.gate_up_proj", "experts.down_proj"],
    "gpt_oss": ["mlp.experts.gate_up_proj", "mlp.experts.down_proj", "mlp.router.weight"],
    "granitemoe": ["experts.gate_up_proj", "experts.down_proj", "router.weight"],
    "llama4": ["experts.gate_up_proj", "experts.down_proj"],
    "llama4_text": ["experts.gate_up_proj", "experts.down_proj", "router.weight"],
    "qwen3_5_moe": ["mlp.experts.gate_up_proj", "mlp.experts.down_proj"],
    "qwen3_5_moe_text": ["mlp.experts.gate_up_proj", "mlp.experts.down_proj", "mlp.gate.weight"],
}


def tiny_config(family, **changes):
    if family in MULTIMODAL:
        decoder, own, rest = copy.deepcopy(MULTIMODAL[family])
        text = tiny_config(decoder, **{**own, **changes})
        tied = getattr(text, "tie_word_embeddings", False)
        return transformers.AutoConfig.for_model(family, text_config=text, tie_word_embeddings=tied, **rest)
    defaults = transformers.AutoConfig.for_model(family)
    known = {*vars(defaults), *defaults.attribute_map}
    settings = {key: value for key, value in {**stack.TINY, **FEATURES}.items() if key in known}
    # transformers edits what it is given.
    return transformers.AutoConfig.for_model(
        family, **copy.deepcopy({**settings, **OWN_SETTINGS.get(family, {}), **changes})
    )


def make_model(folder, family, **changes):
    return stack.make_model(folder, config=tiny_config(family, **changes))


def has_experts(family):
    return family in EXPERT_PARAMETERS or hasattr(transformers.AutoConfig.for_model(family), "num_experts_per_tok")


def make_adapter(family, model, folder, quantization="none"):
    """On every layer that PEFT can adapt: LoRA in a model with experts, and otherwise DoRA."""
    if has_experts(family) and family not in EXPERT_PARAMETERS:
        return make_expert_adapter(model, folder)
    settings = {"target_parameters": EXPERT_PARAMETERS[family]} if has_experts(family) else {"use_dora": True}
    if family.startswith("llama4"):  # PEFT's all-linear takes the router for a linear layer, and then fails.
        settings["target_modules"] = [f"{name}_proj" for name in ("q", "k", "v", "o", "gate", "up", "down")]
    return stack.make_adapter(stack.load_base(model, quantization), folder, exclude_modules=TOWERS, **settings)


def make_expert_adapter(model, folder, rank=3, left_out=""):
    """On attention, routers and experts, with a pair for each expert's layer. PEFT reads that but cannot write it."""
    torch.manual_seed(1)
    weights = load_file(model / "model.safetensors")
    shapes = {
        name[: -len(".weight")]: weight.shape
        for name, weight in weights.items()
        if weight.ndim == 2 and ".layers." in name and not re.fullmatch(left_out, name.removesuffix(".weight"))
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
        if ".experts." in name and "lora_B" in name:
            parameter.register_hook(lambda gradient, used=parameter != 0: gradient * used)
    return model
