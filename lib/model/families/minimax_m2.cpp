#include "model/families/common/mixtral.hpp"

namespace peftrun::families {
namespace {

ModelSpec read_minimax_m2(const Family& family, const JsonFields& config) {
  Transformer model(family, config, {.kv_heads = 8, .head_size = 128, .max_positions = 196608});
  model.attention.qk_norm = QkNorm::kAllHeads;
  model.rope.theta = 5e6;
  if (const std::optional<int64_t> rotated = config.count("rotary_dim"))
    model.rope.rotary_factor = real(*rotated) / real(model.attention.shape.head_size);
  ExpertsConfig& experts =
      model.read_experts(spelling_in(config, "num_local_experts", "num_experts"), 256, 8);
  name_experts_as_mixtral(experts);
  experts.routing.is_sigmoid = true;
  experts.choice_bias = "block_sparse_moe.e_score_correction_bias";
  return model.build();
}

}  // namespace

Family minimax_m2() { return {.names = mixtral_names(), .read = read_minimax_m2}; }

}  // namespace peftrun::families
