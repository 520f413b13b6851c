#include "model/families/common/deepseek_attention.hpp"
#include "model/families/common/deepseek_experts.hpp"

namespace peftrun::families {
namespace {

ModelSpec read_deepseek_v3(const Family& family, const JsonFields& config) {
  Transformer model(family, config, {.head_size = 64, .max_positions = 4096, .grouped_query = false});
  require_published(
      config, {{"scoring_func", R"("sigmoid")"}, {"topk_method", R"("noaux_tc")"}, {"moe_layer_freq", "1"}});
  read_deepseek_experts(model, config,
                        {.count = 256,
                         .top_k = 8,
                         .width = 2048,
                         .groups = 8,
                         .chosen_groups = 4,
                         .scale = 2.5,
                         .dense_layers = 3});
  skip_prediction_layers(model, config);
  const LatentAttentionConfig attention = read_latent_attention(model, config, {.query_rank = 1536});
  return build_with_latent_attention(model, config, attention, attention.shape.shared_size);
}

}  // namespace

Family deepseek_v3() {
  return {.expert_targets = ExpertTargets::kByNameWithRouters, .read = read_deepseek_v3};
}

}  // namespace peftrun::families
