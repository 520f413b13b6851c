#include "model/transformer.hpp"

namespace peftrun::families {
namespace {

ModelSpec read_arcee(const Family& family, const JsonFields& config) {
  Transformer model(family, config,
                    {.max_positions = 4096, .norm_epsilon = 1e-5, .activation = "relu2", .gated_mlp = false});
  model.read_attention_bias(false);
  model.mlp.width = config.required(&JsonFields::count, "intermediate_size");
  model.mlp.in = {"mlp.up_proj"};
  model.mlp.bias = {model.read_flag("mlp_bias", false), "mlp_bias"};
  return model.build();
}

}  // namespace

Family arcee() { return {.read = read_arcee}; }

}  // namespace peftrun::families
