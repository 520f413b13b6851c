#include "model/transformer.hpp"

namespace peftrun::families {
namespace {

ModelSpec read_phi(const Family& family, const JsonFields& config) {
  Transformer model(
      family, config,
      {.max_positions = 2048, .norm_epsilon = 1e-5, .activation = "gelu_new", .gated_mlp = false},
      {.norm_epsilon = "layer_norm_eps"});
  if (model.spec.tied_head)
    throw config.error("tie_word_embeddings",
                       "is set, which is not supported for a head with a bias; save the model untied");
  model.spec.head_has_bias = model.spec.norms.is_layer_norm = model.spec.norms.has_bias = true;
  model.layout = {.pre_ffn_norm = {}, .parallel_residual = true};
  model.attention.out = "self_attn.dense";
  model.attention.qkv_bias = model.attention.out_bias = model.mlp.bias = {.is_present = true};
  if (model.read_flag("qk_layernorm", false)) model.attention.qk_norm = QkNorm::kEachHead;
  model.attention.qk_norm_names = {"self_attn.q_layernorm", "self_attn.k_layernorm"};
  model.mlp.in = {"mlp.fc1"};
  model.mlp.out = "mlp.fc2";
  model.rope.rotary_factor = 0.5;
  return model.build();
}

}  // namespace

Family phi() { return {.names = {.final_norm = "final_layernorm"}, .read = read_phi}; }

}  // namespace peftrun::families
