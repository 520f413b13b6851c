#include "model/transformer.hpp"

namespace peftrun::families {
namespace {

ModelSpec read_gpt_neox(const Family& family, const JsonFields& config) {
  Transformer model(family, config,
                    {.max_positions = 2048,
                     .norm_epsilon = 1e-5,
                     .activation = "gelu",
                     .gated_mlp = false,
                     .grouped_query = false},
                    {.norm_epsilon = "layer_norm_eps"});
  model.spec.norms.is_layer_norm = model.spec.norms.has_bias = true;
  model.layout.parallel_residual = model.read_flag("use_parallel_residual", true);
  model.attention.qkv = {"attention.query_key_value"};
  model.attention.out = "attention.dense";
  model.attention.qkv_by_head = true;
  model.read_attention_bias(true);
  model.mlp.in = {"mlp.dense_h_to_4h"};
  model.mlp.out = "mlp.dense_4h_to_h";
  model.mlp.bias.is_present = true;
  model.rope = {.rotary_factor = 0.25,
                .theta_key = spelling_in(config, "rotary_emb_base", "rope_theta"),
                .rotary_factor_key = spelling_in(config, "rotary_pct", "partial_rotary_factor")};
  return model.build();
}

}  // namespace

Family gpt_neox() {
  return {.names = {.prefix = "gpt_neox.",
                    .embedding = "embed_in",
                    .final_norm = "final_layer_norm",
                    .respellings = {{"lm_head", "embed_out", true}}},
          .read = read_gpt_neox};
}

}  // namespace peftrun::families
