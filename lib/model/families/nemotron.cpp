#include "model/transformer.hpp"

namespace peftrun::families {
namespace {

ModelSpec read_nemotron(const Family& family, const JsonFields& config) {
  Transformer model(family, config,
                    {.max_positions = 4096, .norm_epsilon = 1e-5, .activation = "relu2", .gated_mlp = false},
                    {.norm_epsilon = "norm_eps"});
  model.spec.norms.is_layer_norm = model.spec.norms.has_bias = true;
  model.spec.norms.weight_offset = 1;
  model.read_attention_bias(false);
  model.mlp.width = config.required(&JsonFields::count, "intermediate_size");
  model.mlp.in = {"mlp.up_proj"};
  model.mlp.bias = {model.read_flag("mlp_bias", false), "mlp_bias"};
  model.rope.rotary_factor = 0.5;
  return model.build();
}

}  // namespace

Family nemotron() { return {.read = read_nemotron}; }

}  // namespace peftrun::families
