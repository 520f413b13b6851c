#include "model/families/common/lfm.hpp"

namespace peftrun::families {
namespace {

ModelSpec read_lfm2_moe(const Family& family, const JsonFields& config) {
  Transformer model = read_lfm2_blocks(family, config, 7168);
  ExpertsConfig& experts = model.read_experts("num_experts", 32, 4);
  experts.path = "feed_forward.experts";
  experts.router = "feed_forward.gate";
  experts.expert.in = {"w1", "w3"};
  experts.expert.out = "w2";
  experts.expert.width = config.count("moe_intermediate_size").value_or(1792);
  experts.routing.is_sigmoid = true;
  experts.routing.normalizes = model.read_flag("norm_topk_prob", true);
  experts.routing.epsilon = 1e-6;
  experts.routing.scale = config.positive("routed_scaling_factor").value_or(1);
  if (model.read_flag("use_expert_bias", true)) experts.choice_bias = "feed_forward.expert_bias";
  const int64_t dense = std::min(config.size("num_dense_layers").value_or(2), model.spec.layers);
  for (int64_t layer = 0; layer < dense; ++layer) model.dense_layers.insert(layer);
  return model.build();
}

}  // namespace

Family lfm2_moe() {
  return {.names = lfm_names(),
          .expert_targets = ExpertTargets::kByParameter,
          .stores_experts_apart = true,
          .read = read_lfm2_moe};
}

}  // namespace peftrun::families
