#include "model/families/common/mixtral.hpp"

namespace peftrun::families {
namespace {

ModelSpec read_mixtral(const Family& family, const JsonFields& config) {
  Transformer model(family, config, {.kv_heads = 8, .max_positions = 131072, .norm_epsilon = 1e-5});
  model.rope.theta = 1e6;
  model.read_sliding_window(std::nullopt);
  name_experts_as_mixtral(model.read_experts("num_local_experts", 8, 2));
  return model.build();
}

}  // namespace

Family mixtral() { return {.names = mixtral_names(), .read = read_mixtral}; }

}  // namespace peftrun::families
