#include "model/transformer.hpp"

namespace peftrun::families {
namespace {

ModelSpec read_glm4(const Family& family, const JsonFields& config) {
  Transformer model(family, config,
                    {.kv_heads = 2, .head_size = 128, .max_positions = 131072, .norm_epsilon = 1.5625e-7});
  model.layout = {.post_mixer_norm = "post_self_attn_layernorm", .post_ffn_norm = "post_mlp_layernorm"};
  model.attention.qkv_bias = {model.read_flag("attention_bias", true), "attention_bias"};
  model.mlp.in = {"mlp.gate_up_proj"};
  model.rope.rotary_factor = 0.5;
  model.rotates_adjacent_pairs = true;
  return model.build();
}

}  // namespace

Family glm4() { return {.read = read_glm4}; }

}  // namespace peftrun::families
