#include "model/families/common/granite.hpp"

namespace peftrun::families {
namespace {

ModelSpec read_granite(const Family& family, const JsonFields& config) {
  Transformer model(family, config, {.max_positions = 2048});
  model.read_attention_bias(false);
  model.mlp.bias = {model.read_flag("mlp_bias", false), "mlp_bias"};
  read_granite_multipliers(model, config);
  return model.build();
}

}  // namespace

Family granite() { return {.read = read_granite}; }

}  // namespace peftrun::families
