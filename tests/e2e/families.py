"""A tiny model of each family, with every window, cap and expert that the family can have."""

import copy
import re

import peft
import python_stack as stack
import torch
import transformers
from harness import ROOT, edit_tensors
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
# Most rows are past the indexer's budget. With few heads its scores would tie at 0, which transformers leaves open.
QWEN4 = {
    **HYBRID,
    "num_hidden_layers": 3,
    "layer_types": ["linear_attention", "linear_attention", "full_attention"],
    "hc_count": 3,
    "hc_lowrank": 7,
    "indexer_n_heads": 19,
    "indexer_kv_heads": 1,
    "indexer_head_dim": 18,
    "indexer_budget": 9,
    "indexer_compress_ratio": 3,
}
QWEN4_EXPERTS = {
    **QWEN4,
    "output_gate_type": "sigmoid",
    "rope_parameters": {"rope_type": "default", "rope_theta": 50.0, "partial_rotary_factor": 0.5},
    "ple_layer_ids": [2],
    "ple_embed_dim": 20,
    "heads_per_ngram": 2,
    "ngram_vocab_size_base": 50,
    "make_ngram_vocab_size_divisible_by": 7,
    "split_ngram_parts": 3,
}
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
LATENT = {
    **EXPERT_GROUPS,
    "num_key_value_heads": 4,
    "q_lora_rank": 18,
    "kv_lora_rank": 22,
    "qk_nope_head_dim": 10,
    "qk_rope_head_dim": 6,
    "head_dim": 6,
    "v_head_dim": 12,
    "rms_norm_eps": 1e-2,  # Which the latents' norms must not take.
}
LATENT_YARN = {**YARN, "mscale": 1.3, "mscale_all_dim": 0.7}
KIMI = {**LATENT, "num_experts": 6, "linear_num_heads": 3, "linear_head_dim": 12, "attention_bias": True}
MAMBA = {"mamba_n_groups": 2, "mamba_d_state": 7, "mamba_proj_bias": True, "time_step_limit": (0.4, 1.9)}
FALCON_H1 = {
    **MAMBA,
    "mamba_d_ssm": 36,
    "mamba_n_heads": 6,
    "mamba_rms_norm": True,
    "mamba_norm_before_gate": False,
    **dict.fromkeys(["attention_bias", "mlp_bias", "projectors_bias"], True),
    "embedding_multiplier": 2.5,
    "lm_head_multiplier": 0.7,
    "key_multiplier": 0.6,
    "attention_in_multiplier": 1.2,
    "attention_out_multiplier": 0.8,
    "ssm_in_multiplier": 1.3,
    "ssm_out_multiplier": 0.5,
    "ssm_multipliers": [0.9, 0.6, 1.4, 0.75, 1.1],
    "mlp_multipliers": [0.7, 0.55],
}
NEMOTRON_H = {
    **EXPERT_GROUPS,
    "layers_block_type": ["linear_attention", "moe", "full_attention", "mlp", "linear_attention", "moe"],
    "mamba_num_heads": 6,
    "mamba_head_dim": 6,
    "n_groups": 2,
    "ssm_state_size": 7,
    "conv_kernel": 3,
    "time_step_limit": (0.01, 0.1),
    "moe_shared_expert_intermediate_size": 26,
    "moe_latent_size": 18,
    "use_bias": True,
    "mlp_bias": True,
}
OWN_SETTINGS = {
    "afmoe": {"global_attn_every_n_layers": 2, "route_scale": 1.7, "mup_enabled": True, "attention_bias": True},
    "apertus": {"attention_bias": True},
    "bailing_hybrid": {
        **KIMI,
        "layer_group_size": 2,
        "first_k_dense_replace": 1,
        "kda_lower_bound": -0.7,
        "expert_swiglu_limit_list": [0, 0, 0.6],
        "share_expert_swiglu_limit_list": [0, 0.9, 0.4],
        "rope_parameters": LATENT_YARN,
    },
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
    "deepseek_v3": {**LATENT, "first_k_dense_replace": 1, "attention_bias": True, "rope_parameters": LATENT_YARN},
    "falcon_h1": FALCON_H1,
    # The form of 26B-A4B. That of E2B is in `gemma4`, and that of 12B and 31B in `gemma4_unified`.
    "gemma4_text": {**KEYS_ARE_VALUES, "hidden_size_per_layer_input": 0, "enable_moe_block": True, "top_k_experts": 2},
    "gemma4_unified_text": SHARED_KEYS,
    "glm4": {"head_dim": 12},
    "glm4_moe": {**EXPERT_GROUPS, "head_dim": 12, "attention_bias": True, "use_qk_norm": True, "n_shared_experts": 2},
    "glm4_moe_lite": {
        **LATENT,
        "q_lora_rank": None,
        "v_head_dim": 20,
        "rope_interleave": False,
        "mlp_layer_types": ["sparse", "dense", "sparse"],
    },
    "gpt_oss": {"swiglu_limit": 1.2, "rope_parameters": {**YARN, "truncate": False}},
    "granite": GRANITE,
    "granitemoe": GRANITE,
    "kimi_linear": {**KIMI, "layer_types": ["linear_attention", FULL, "linear_attention"], "n_shared_experts": 2},
    "lfm2": {"full_attn_idxs": [1], "conv_bias": True, "block_multiple_of": 19, "block_ffn_dim_multiplier": 1.3},
    "lfm2_moe": {"layer_types": ["conv", FULL, "conv"], "num_dense_layers": 1},
    "lfm3": {"layer_types": [SLIDING, "conv", FULL], "head_dim": 16, "attention_bias": True},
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
    "granitemoehybrid": {
        **GRANITE,
        **MAMBA,
        "mamba_n_heads": 10,
        "layer_types": ["linear_attention", FULL, "linear_attention"],
        "position_embedding_type": "rope",
        "shared_intermediate_size": 26,
    },
    "minimax_m2": {"head_dim": 12, "rotary_dim": 6},
    "ministral": {"layer_types": [FULL, SLIDING, SLIDING]},
    "ministral3": {"sliding_window": None, "rope_parameters": {**YARN, "llama_4_scaling_beta": 0.4}},
    "mistral4": {
        **LATENT,
        "head_dim": 16,
        "v_head_dim": 16,
        "first_k_dense_replace": 1,
        "rope_parameters": {**LATENT_YARN, "llama_4_scaling_beta": 0.4},
    },
    "muse_glimmer_text": {"qk_scale_factor": 1.6, "output_multiplier": 0.8, "post_norm_eps": 0.05},
    "nemotron": {"head_dim": 12, "attention_bias": True, "mlp_bias": True},
    "nemotron_h": NEMOTRON_H,
    "olmo3": {"layer_types": [SLIDING, FULL, SLIDING], "rope_parameters": {**GEMMA3_ROPES, FULL: YARN}},
    "olmo_hybrid": {"rope_parameters": {"rope_type": "default", "rope_theta": 50.0}},
    "phi": {"hidden_size": 48, "qk_layernorm": True},
    "qwen3_5_moe_text": HYBRID,
    "qwen3_5_text": HYBRID,
    "qwen3_next": HYBRID,
    "qwen4_exp_text": QWEN4_EXPERTS,
    "qwen4_moe_text": {
        **QWEN4_EXPERTS,
        "ple_layer_ids": [1, 2],
        "ple_embed_dim": 18,
        "ngram_size": 4,
        "ple_conv_kernel_size": 3,
        "norm_topk_prob": False,
    },
    "qwen4_text": {**QWEN4, "layer_types": ["linear_attention", FULL, "linear_attention"]},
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
    "qwen4": ("qwen4_text", {}, QWEN_PARTS),
    "qwen4_exp": ("qwen4_exp_text", {}, QWEN_PARTS),
    "qwen4_moe": ("qwen4_moe_text", {}, QWEN_PARTS),
}
TOWERS = ".*(vision|visual|audio|multi_modal).*"
# Where PEFT reaches the experts only as parameters.
EXPERT_PARAMETERS = {
    "bailing_hybrid": ["experts.gate_up_proj", "experts.down_proj"],
    "gemma4_text": ["experts.gate_up_proj", "experts.down_proj"],
    "gpt_oss": ["mlp.experts.gate_up_proj", "mlp.experts.down_proj", "mlp.router.weight"],
    "granitemoe": ["experts.gate_up_proj", "experts.down_proj", "router.weight"],
    "kimi_linear": ["experts.gate_up_proj", "experts.down_proj", "mlp.gate.weight"],
    "lfm2_moe": ["experts.gate_up_proj", "experts.down_proj", "feed_forward.gate.weight"],
    "llama4": ["experts.gate_up_proj", "experts.down_proj"],
    "llama4_text": ["experts.gate_up_proj", "experts.down_proj", "router.weight"],
    "mistral4": ["mlp.experts.gate_up_proj", "mlp.experts.down_proj", "mlp.gate.weight"],
    "granitemoehybrid": ["experts.gate_up_proj", "experts.down_proj", "router.weight"],
    "nemotron_h": ["experts.up_proj", "experts.down_proj", "gate.weight"],
    "qwen3_5_moe": ["mlp.experts.gate_up_proj", "mlp.experts.down_proj"],
    "qwen3_5_moe_text": ["mlp.experts.gate_up_proj", "mlp.experts.down_proj", "mlp.gate.weight"],
    "qwen4_exp": ["mlp.experts.gate_up_proj", "mlp.experts.down_proj"],
    "qwen4_exp_text": ["mlp.experts.gate_up_proj", "mlp.experts.down_proj", "mlp.gate.weight"],
    "qwen4_moe": ["mlp.experts.gate_up_proj", "mlp.experts.down_proj"],
    "qwen4_moe_text": ["mlp.experts.down_proj"],
}
# The modules whose names in memory, which are PEFT's and ours, differ from those on disk.
NAMES_IN_MEMORY = {
    "bailing_hybrid": {"dense": "o_proj", "word_embeddings": "embed_tokens"},
    "kimi_linear": {"w1": "gate_proj", "w2": "down_proj", "w3": "up_proj"},
    "lfm3": {"gate_proj": "g_proj"},
    "olmo_hybrid": {"attention_layer_norm": "input_layernorm", "feedforward_layer_norm": "post_attention_layernorm"},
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


def make_steady_model(folder, family):
    """For long runs that must agree. An n-gram table's gate is a signed root, which magnifies rounding near 0.

    So its queries and keys get one constant feature, which keeps their products on one side for each stream.
    """
    if not family.startswith(("qwen4_exp", "qwen4_moe")):
        return make_model(folder, family)

    def add_constant_feature(tensors):
        for name, tensor in tensors.items():
            if "embed_tokens" in name or "ngram_embedding" in name:
                tensor[:, 0] = 0.3
            elif name.endswith("ple.key_proj.weight"):
                first_features = tensor[:: stack.TINY["hidden_size"]]
                first_features.zero_()[:, 0] = torch.tensor([2.0, -2.0, 2.0])
            elif name.endswith(("ple.norm_key.weight", "ple.norm_query.weight")):
                tensor[:: stack.TINY["hidden_size"]] = 1

    edit_tensors(make_model(folder, family, ple_layer_ids=[1]) / "model.safetensors", add_constant_feature)
    return folder


def has_experts(family):
    return family in EXPERT_PARAMETERS or hasattr(transformers.AutoConfig.for_model(family), "num_experts_per_tok")


def out_of_reach(family):
    """A regex for the linear layers that an adapter leaves out. PEFT refuses out_proj in two families."""
    return TOWERS + ("|.*out_proj" if family in ("falcon_h1", "nemotron_h") else "")


def make_adapter(family, model, folder, quantization="none"):
    """On every layer that PEFT can adapt: LoRA in a model with experts, and otherwise DoRA."""
    if has_experts(family) and family not in EXPERT_PARAMETERS:
        return make_expert_adapter(model, folder)
    settings = {"target_parameters": EXPERT_PARAMETERS[family]} if has_experts(family) else {"use_dora": True}
    if family.startswith("llama4"):  # PEFT's all-linear takes the router for a linear layer, and then fails.
        settings["target_modules"] = [f"{name}_proj" for name in ("q", "k", "v", "o", "gate", "up", "down")]
    base = stack.load_base(model, quantization)
    return stack.make_adapter(base, folder, exclude_modules=out_of_reach(family), **settings)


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
