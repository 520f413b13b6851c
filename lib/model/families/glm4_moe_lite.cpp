#include "model/families/common/deepseek_attention.hpp"
#include "model/families/common/deepseek_experts.hpp"

namespace peftrun::families {
namespace {

ModelSpec read_glm4_moe_lite(const Family& family, const JsonFields& config) {
  Transformer model(family, config,
                    {.head_size = 64, .max_positions = 202752, .norm_epsilon = 1e-5, .grouped_query = false});
  read_deepseek_experts(model, config,
                        {.count = 64, .top_k = 4, .width = 1536, .scale = 1.8, .dense_layers = 1});
  model.read_mlp_layer_types();
  skip_prediction_layers(model, config);
  // Here head_dim is another name for qk_rope_head_dim.
  const LatentAttentionConfig attention =
      read_latent_attention(model, config,
                            {.query_rank = 768,
                             .own_size = 192,
                             .shared_size = model.attention.shape.head_size,
                             .value_size = 256});
  return build_with_latent_attention(model, config, attention, attention.shape.shared_size);
}

}  // namespace

Family glm4_moe_lite() {
  return {.expert_targets = ExpertTargets::kByNameWithRouters, .read = read_glm4_moe_lite};
}

}  // namespace peftrun::families
