#include "model/families.hpp"

namespace peftrun {
namespace {

constexpr std::string_view kGemma3Defaults = R"({
  "vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
  "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "max_position_embeddings": 131072,
  "hidden_activation": "gelu_pytorch_tanh", "tie_word_embeddings": true, "attention_bias": false,
  "query_pre_attn_scalar": 256, "sliding_window": 4096, "sliding_window_pattern": 6, "layer_types": null,
  "rope_local_base_freq": 1e4})";

Family gemma(Family family) {
  family.keys = {{"hidden_act", "hidden_activation"}};
  family.block = {.attention_out_norm = "post_attention_layernorm",
                  .mlp_norm = "pre_feedforward_layernorm",
                  .mlp_out_norm = "post_feedforward_layernorm"};
  family.gain_from_one = family.scaled_embedding = true;
  return family;
}

std::vector<Family> family_table() {
  // transformers caps Gemma 3's logits only in the model for text alone.
  static const std::string gemma3_text_defaults =
      R"({"final_logit_softcapping": null,)" + std::string(kGemma3Defaults.substr(1));
  return {
      {.model_type = "llama",
       .defaults = R"({"max_position_embeddings": 2048, "attention_bias": false, "mlp_bias": false})"},

      {.model_type = "mistral",
       .defaults = R"({"max_position_embeddings": 131072, "num_key_value_heads": 8, "sliding_window": 4096,
                       "layer_types": null})"},

      {.model_type = "mixtral",
       .defaults = R"({"max_position_embeddings": 131072, "num_key_value_heads": 8, "rms_norm_eps": 1e-5,
                       "sliding_window": null, "num_local_experts": 8, "num_experts_per_tok": 2})",
       .rope_theta = 1e6,
       .names = {.respellings = {{".block_sparse_moe.", ".mlp."}}},
       .block = {.moe = "block_sparse_moe", .expert = {{"w1", "w3"}, "w2"}}},

      {.model_type = "qwen2",
       .defaults = R"({"max_position_embeddings": 32768, "num_key_value_heads": 32, "sliding_window": 4096,
                       "use_sliding_window": false, "max_window_layers": 28, "layer_types": null})",
       .qkv_bias = true},

      {.model_type = "qwen3",
       .defaults = R"({"max_position_embeddings": 32768, "num_key_value_heads": 32, "head_dim": 128,
                       "attention_bias": false, "sliding_window": 4096, "use_sliding_window": false,
                       "max_window_layers": 28, "layer_types": null})",
       .qk_norm = true},

      {.model_type = "qwen3_moe",
       .defaults = R"({"max_position_embeddings": 32768, "num_key_value_heads": 4, "attention_bias": false,
                       "sliding_window": 4096, "use_sliding_window": false, "num_local_experts": 128,
                       "num_experts_per_tok": 8, "moe_intermediate_size": 768, "norm_topk_prob": false,
                       "decoder_sparse_step": 1, "mlp_only_layers": []})",
       .keys = {{"num_local_experts", "num_experts"}},
       .qk_norm = true,
       .overflows_float16 = true},

      gemma({.model_type = "gemma2",
             .defaults = R"({"max_position_embeddings": 8192, "num_key_value_heads": 4, "head_dim": 256,
                             "hidden_activation": "gelu_pytorch_tanh", "tie_word_embeddings": true,
                             "attention_bias": false, "query_pre_attn_scalar": 256, "sliding_window": 4096,
                             "sliding_window_pattern": 2, "layer_types": null,
                             "attn_logit_softcapping": 50, "final_logit_softcapping": 30})"}),

      gemma({.model_type = "gemma3_text",
             .defaults = gemma3_text_defaults,
             .rope_theta = 1e6,
             .qk_norm = true,
             .overflows_float16 = true}),

      gemma({.model_type = "gemma3",
             .config_section = "text_config",
             .defaults = kGemma3Defaults,
             .rope_theta = 1e6,
             .names = {.prefix = "model.language_model.",
                       .respellings = {{"model.language_model.", "language_model.model.", true},
                                       {"lm_head", "language_model.lm_head", true}},
                       .other_parts = {"vision_tower", "multi_modal_projector"}},
             .qk_norm = true,
             .overflows_float16 = true}),

      {.model_type = "phi3",
       .defaults = R"({"max_position_embeddings": 4096, "original_max_position_embeddings": 4096,
                       "rms_norm_eps": 1e-5, "sliding_window": null})",
       .rotary_share = 1,
       .block = {.qkv = {"self_attn.qkv_proj"}, .mlp = {{"mlp.gate_up_proj"}, "mlp.down_proj"}},
       .yarn_is_longrope = true},

      {.model_type = "gpt_neox",
       .defaults = R"({"max_position_embeddings": 2048, "layer_norm_eps": 1e-5, "hidden_act": "gelu",
                       "attention_bias": true, "use_parallel_residual": true})",
       .keys = {{"rms_norm_eps", "layer_norm_eps"},
                {"rope_theta", "rotary_emb_base"},
                {"partial_rotary_factor", "rotary_pct"}},
       .rotary_share = 0.25,
       .names = {.prefix = "gpt_neox.",
                 .embedding = "embed_in",
                 .final_norm = "final_layer_norm",
                 .respellings = {{"lm_head", "embed_out", true}}},
       .block = {.qkv = {"attention.query_key_value"},
                 .attention_out = "attention.dense",
                 .mlp = {{"mlp.dense_h_to_4h"}, "mlp.dense_4h_to_h"}},
       .layer_norm = true,
       .all_biases = true,
       .gated_mlp = false,
       .qkv_by_head = true},

      {.model_type = "gpt2",
       .defaults = R"({"n_positions": 1024, "layer_norm_epsilon": 1e-5, "activation_function": "gelu_new",
                       "n_inner": null, "tie_word_embeddings": true, "scale_attn_weights": true,
                       "scale_attn_by_inverse_layer_idx": false})",
       .keys = {{"hidden_size", "n_embd"},
                {"num_hidden_layers", "n_layer"},
                {"num_attention_heads", "n_head"},
                {"intermediate_size", "n_inner"},
                {"max_position_embeddings", "n_positions"},
                {"rms_norm_eps", "layer_norm_epsilon"},
                {"hidden_act", "activation_function"}},
       .names = {.prefix = "transformer.",
                 .embedding = "wte",
                 .positions = "wpe",
                 .blocks = "h",
                 .final_norm = "ln_f",
                 .respellings = {{"transformer.", ""}}},
       .block = {.attention_norm = "ln_1",
                 .qkv = {"attn.c_attn"},
                 .attention_out = "attn.c_proj",
                 .mlp_norm = "ln_2",
                 .mlp = {{"mlp.c_fc"}, "mlp.c_proj"}},
       .layer_norm = true,
       .all_biases = true,
       .gated_mlp = false,
       .transposed = true},
  };
}

}  // namespace

std::span<const Family> all_families() {
  static const std::vector<Family> families = family_table();
  return families;
}

}  // namespace peftrun
