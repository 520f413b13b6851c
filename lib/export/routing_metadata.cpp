#include <algorithm>

#include "export/hyperparameters.hpp"

namespace peftrun::gguf {
namespace {

void describe_dense_blocks(Hyperparameters& model, const std::vector<const ExpertsConfig*>& experts,
                           int64_t leading) {
  const int64_t layers = std::ssize(experts);
  if (model.architecture->name == "llama4") {
    for (int64_t layer = 0; layer < layers; ++layer)
      model.require((experts[layer] != nullptr) == ((layer + 1) % (leading + 1) == 0),
                    "moe_layers at uneven steps");
    return model.set_count("interleave_moe_layer_step", leading + 1);
  }
  const bool reads_count = model.architecture->has(kRoutingRule) || model.architecture->name == "lfm2moe";
  model.require(std::ranges::count(experts, nullptr) == (reads_count ? leading : 0),
                reads_count ? "a block without experts after one with them"
                            : "blocks without experts, as from mlp_only_layers or decoder_sparse_step");
  if (reads_count) model.set_count("leading_dense_block_count", leading);
}

}  // namespace

void describe_routing(Hyperparameters& model, const std::vector<const ExpertsConfig*>& experts) {
  const auto first = std::ranges::find_if(experts, [](const ExpertsConfig* own) { return own != nullptr; });
  if (first == experts.end()) return;
  describe_dense_blocks(model, experts, first - experts.begin());

  const ExpertsConfig& config = **first;
  const RoutingRule& rule = config.routing;
  constexpr int64_t kSoftmax = 1;  // llama_expert_gating_func_type
  constexpr int64_t kSigmoid = 2;
  if (rule.is_sigmoid || model.architecture->has(kRoutingRule))
    model.set_count("expert_gating_func", rule.is_sigmoid ? kSigmoid : kSoftmax);
  if (rule.chosen_groups < rule.groups) {
    model.set_count("expert_group_count", rule.groups);
    model.set_count("expert_group_used_count", rule.chosen_groups);
  }
  if (!model.architecture->has(kRoutingRule)) {
    model.require(rule.normalizes != model.architecture->has(kRawExpertWeights),
                  fmt::format("norm_topk_prob: {}", rule.normalizes));
    return model.require(rule.scale == 1, "a routed_scaling_factor other than 1");
  }
  model.set("expert_weights_norm", rule.normalizes);
  model.set_real("expert_weights_scale", rule.scale);
  model.set_count("expert_shared_count", config.shared ? config.shared->width / config.expert.width : 0);
}

}  // namespace peftrun::gguf
