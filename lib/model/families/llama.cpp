#include "model/transformer.hpp"

namespace peftrun::families {
namespace {

ModelSpec read_llama(const Family& family, const JsonFields& config) {
  Transformer model(family, config, {.max_positions = 2048});
  model.read_attention_bias(false);
  model.mlp.bias = {model.read_flag("mlp_bias", false), "mlp_bias"};
  return model.build();
}

}  // namespace

Family llama() { return {.read = read_llama}; }

}  // namespace peftrun::families
