#include "model/families/common/deepseek_attention.hpp"
#include "model/families/common/deepseek_experts.hpp"
#include "model/families/common/delta_nets.hpp"

namespace peftrun::families {
namespace {

// For each block, with 0 for none.
std::vector<double> read_swiglu_limits(const Transformer& model, const JsonFields& config,
                                       const std::string& key) {
  std::vector<double> limits = config.numbers(key).value_or(std::vector<double>(model.spec.layers));
  if (std::ssize(limits) != model.spec.layers || std::ranges::min(limits) < 0)
    throw config.error(key, fmt::format("is {}; give a limit, or 0, for each of the {} blocks",
                                        config.show(key), model.spec.layers));
  return limits;
}

ModelSpec read_bailing_hybrid(const Family& family, const JsonFields& config) {
  Transformer model(family, config, {.head_size = 128, .max_positions = 262144, .grouped_query = false},
                    {.max_positions = spelling_in(config, "max_position_embeddings", "model_max_length")});
  require_published(config, {{"score_function", R"("sigmoid")"},
                             {"linear_silu", "true"},
                             {"rope_interleave", "true"},
                             {"use_mla_nope", "false"},
                             {"use_nGPT", "false"},
                             {"scale_router_input", "false"},
                             {"value_norm", "false"},
                             {"up_proj_norm", "false"}});
  ExpertsConfig& experts = read_deepseek_experts(model, config,
                                                 {.count = 512,
                                                  .top_k = 8,
                                                  .width = 768,
                                                  .groups = 8,
                                                  .chosen_groups = 4,
                                                  .scale = 2.5,
                                                  .dense_layers = 2},
                                                 "num_experts");
  model.read_mlp_layer_types();
  skip_prediction_layers(model, config);
  const std::vector<double> limits = read_swiglu_limits(model, config, "expert_swiglu_limit_list");
  const std::vector<double> shared_limits =
      read_swiglu_limits(model, config, "share_expert_swiglu_limit_list");

  KimiDeltaConfig delta = read_kimi_delta(model, config, config, "num_attention_heads");
  delta.has_bottlenecks = false;
  if (model.read_flag("kda_safe_gate", true))
    delta.least_log_decay = config.number("kda_lower_bound").value_or(-5);
  if (delta.least_log_decay > 0)
    throw config.error("kda_lower_bound", "is above 0, so the state would grow; correct it");
  model.local_mixer = make_half<KimiDeltaAttention>(delta);
  model.set_full_attention_period(config.count("layer_group_size").value_or(6));
  model.read_layer_types("linear_attention");

  LatentAttentionConfig attention = read_latent_attention(model, config, {});
  attention.has_head_gate = true;
  model.rope.theta = 6e6;
  // The published partial_rotary_factor is a share of the delta rule's head.
  const bool has_share = config.has("partial_rotary_factor") ||
                         config.object("rope_parameters").value_or(config).has("partial_rotary_factor");
  return build_with_latent_attention(model, config, attention,
                                     has_share ? delta.head_size : attention.shape.shared_size,
                                     [&](int64_t layer, LayerConfig& /*own*/) {
                                       experts.expert.limit = limits[layer];
                                       experts.shared.value().limit = shared_limits[layer];
                                     });
}

}  // namespace

Family bailing_hybrid() {
  return {.names = {.respellings = {{"embed_tokens", "word_embeddings", true},
                                    {".forget_gate.", ".", true},
                                    {".o_proj", ".dense", true},
                                    {".self_attn.", ".attention.", true},
                                    {"e_score_correction_bias", "expert_bias", true}}},
          .expert_targets = ExpertTargets::kByParameter,
          .stores_experts_apart = true,
          .read = read_bailing_hybrid};
}

}  // namespace peftrun::families
