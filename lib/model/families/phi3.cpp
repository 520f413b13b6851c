#include "model/transformer.hpp"

namespace peftrun::families {
namespace {

ModelSpec read_phi3(const Family& family, const JsonFields& config) {
  Transformer model(family, config, {.max_positions = 4096, .norm_epsilon = 1e-5});
  model.attention.qkv = {"self_attn.qkv_proj"};
  model.mlp.in = {"mlp.gate_up_proj"};
  model.rope = {.rotary_factor = 1, .original_positions = 4096, .yarn_is_longrope = true};
  model.read_sliding_window(std::nullopt);
  return model.build();
}

}  // namespace

Family phi3() { return {.read = read_phi3}; }

}  // namespace peftrun::families
