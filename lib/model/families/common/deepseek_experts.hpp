#pragma once

#include <algorithm>
#include <initializer_list>
#include <utility>

#include "model/transformer.hpp"

// DeepSeek-V3's experts, which GLM and others took over: sigmoid scores, a stored bias that steers the
// choice, groups of experts, and a shared expert.
namespace peftrun::families {

// For keys that a model's own code reads, and whose published values, given as JSON, transformers assumes.
inline void require_published(const JsonFields& config,
                              std::initializer_list<std::pair<const char*, const char*>> published) {
  for (const auto& [key, value] : published) {
    if (config.has(key) && config.show(key) != value)
      throw config.error(
          key, fmt::format("is {}, which is not supported; use a model with {}", config.show(key), value));
  }
}

struct DeepseekExpertDefaults {
  int64_t count = 0;
  int64_t top_k = 0;
  int64_t width = 0;
  int64_t groups = 1;
  int64_t chosen_groups = 1;
  double scale = 1;
  int64_t dense_layers = 0;  // At the start.
  int64_t shared_experts = 1;
};

inline ExpertsConfig& read_deepseek_experts(Transformer& model, const JsonFields& config,
                                            const DeepseekExpertDefaults& defaults,
                                            const std::string& count_key = "n_routed_experts") {
  // The second spellings of the other keys are Kimi's.
  ExpertsConfig& experts =
      model.read_experts(spelling_in(config, count_key, "num_local_experts"), defaults.count, defaults.top_k,
                         spelling_in(config, "num_experts_per_tok", "num_experts_per_token"));
  experts.expert.width = config.count("moe_intermediate_size").value_or(defaults.width);
  experts.routing.is_sigmoid = true;
  experts.routing.normalizes =
      model.read_flag(spelling_in(config, "norm_topk_prob", "moe_renormalize"), true);
  experts.routing.scale = config.positive("routed_scaling_factor").value_or(defaults.scale);
  experts.choice_bias = "mlp.gate.e_score_correction_bias";
  model.read_expert_groups(defaults.groups, defaults.chosen_groups);
  if (defaults.shared_experts > 0) {
    const int64_t shared = read_at_most(config, spelling_in(config, "n_shared_experts", "num_shared_experts"),
                                        defaults.shared_experts, 64);
    experts.shared = model.mlp_under("mlp.shared_experts", shared * experts.expert.width);
  }
  const int64_t dense = config.size("first_k_dense_replace").value_or(defaults.dense_layers);
  for (int64_t layer = 0; layer < std::min(dense, model.spec.layers); ++layer)
    model.dense_layers.insert(layer);
  return experts;
}

// Blocks for multi-token prediction are stored as further layers, which transformers does not load.
inline void skip_prediction_layers(Transformer& model, const JsonFields& config) {
  constexpr int64_t kMostLayers = 64;
  const int64_t count =
      config.size(spelling_in(config, "num_nextn_predict_layers", "num_mtp_layers")).value_or(1);
  for (int64_t i = 0; i < std::min(count, kMostLayers); ++i)
    model.spec.unused_paths.push_back(fmt::format("model.layers.{}.", model.spec.layers + i));
}

}  // namespace peftrun::families
