#include "model/transformer.hpp"

namespace peftrun::families {
namespace {

ModelSpec read_mistral(const Family& family, const JsonFields& config) {
  Transformer model(family, config, {.kv_heads = 8, .max_positions = 131072});
  model.read_sliding_window(4096);
  model.read_layer_types();
  return model.build();
}

}  // namespace

Family mistral() { return {.read = read_mistral}; }

}  // namespace peftrun::families
