#include "model/transformer.hpp"

namespace peftrun::families {
namespace {

ModelSpec read_apertus(const Family& family, const JsonFields& config) {
  const bool uses_xielu = config.text("hidden_act").value_or("xielu") == "xielu";
  Transformer model(family, config, {.max_positions = 65536, .norm_epsilon = 1e-5, .gated_mlp = false},
                    {.activation = uses_xielu ? "" : "hidden_act"});
  model.layout = {.pre_mixer_norm = "attention_layernorm", .pre_ffn_norm = "feedforward_layernorm"};
  model.read_attention_bias(false);
  model.attention.qk_norm = QkNorm::kEachHead;
  model.mlp.width = config.required(&JsonFields::count, "intermediate_size");
  model.mlp.in = {"mlp.up_proj"};
  model.mlp.uses_xielu = uses_xielu;
  model.rope = {.theta = 1.2e7, .needs_settings = true};
  return model.build();
}

}  // namespace

Family apertus() { return {.read = read_apertus}; }

}  // namespace peftrun::families
