#pragma once

#include <algorithm>

#include "model/transformer.hpp"

namespace peftrun::families {

// Under use_sliding_window, the blocks from max_window_layers on have the window.
inline void read_qwen_window(Transformer& model, const JsonFields& config) {
  if (model.read_flag("use_sliding_window", false)) model.read_sliding_window(4096);
  const double first = config.or_default(&JsonFields::number, "max_window_layers", 28).value_or(0);
  for (int64_t layer = 0; layer < model.spec.layers; ++layer)
    model.is_sliding[layer] = static_cast<double>(layer) >= first;
  model.read_layer_types();
}

struct QwenExpertDefaults {
  int64_t count = 0;
  int64_t top_k = 0;
  int64_t width = 0;
  std::optional<int64_t> shared_width;  // Unset for no shared expert.
  bool normalizes = false;
};

inline void read_qwen_experts(Transformer& model, const JsonFields& config,
                              const QwenExpertDefaults& defaults) {
  ExpertsConfig& experts = model.read_experts(spelling_in(config, "num_experts", "num_local_experts"),
                                              defaults.count, defaults.top_k);
  experts.expert.width = config.count("moe_intermediate_size").value_or(defaults.width);
  experts.routing.normalizes = model.read_flag("norm_topk_prob", defaults.normalizes);
  if (defaults.shared_width) {
    experts.shared =
        model.mlp_under("mlp.shared_expert",
                        config.count("shared_expert_intermediate_size").value_or(*defaults.shared_width));
    experts.shared_gate = "mlp.shared_expert_gate";
  }
  const int64_t step = config.count("decoder_sparse_step").value_or(1);
  const std::vector<double> dense = config.numbers("mlp_only_layers").value_or(std::vector<double>());
  for (int64_t layer = 0; layer < model.spec.layers; ++layer) {
    if ((layer + 1) % step != 0 || std::ranges::count(dense, static_cast<double>(layer)) > 0)
      model.dense_layers.insert(layer);
  }
}

// The multimodal models'. MTP is the multi-token prediction block, which transformers does not load.
inline ModelNames qwen_multimodal_names() {
  return {.prefix = "model.language_model.", .other_parts = {"visual.", "mtp."}};
}

}  // namespace peftrun::families
