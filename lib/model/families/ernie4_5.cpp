#include "model/transformer.hpp"

namespace peftrun::families {
namespace {

ModelSpec read_ernie4_5(const Family& family, const JsonFields& config) {
  Transformer model(
      family, config,
      {.kv_heads = 2, .head_size = 128, .max_positions = 131072, .norm_epsilon = 1e-5, .tied_head = true});
  model.attention.qkv_bias = model.attention.out_bias =
      model.mlp.bias = {model.read_flag("use_bias", false), "use_bias"};
  model.rope.theta = 5e5;
  model.rotates_adjacent_pairs = true;
  return model.build();
}

}  // namespace

Family ernie4_5() { return {.read = read_ernie4_5}; }

}  // namespace peftrun::families
