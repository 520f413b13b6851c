#include "model/families/common/deepseek_attention.hpp"
#include "model/families/common/deepseek_experts.hpp"
#include "model/families/common/delta_nets.hpp"

namespace peftrun::families {
namespace {

// The published config lists the blocks of each kind, counted from 1.
void read_kimi_layer_kinds(Transformer& model, const JsonFields& linear) {
  const auto delta = linear.numbers("kda_layers");
  const auto full = linear.numbers("full_attn_layers");
  for (int64_t layer = 0; layer < model.spec.layers; ++layer) {
    model.is_sliding[layer] =
        delta && full ? std::ranges::count(*delta, real(layer + 1)) > 0 : layer == 0 || layer % 4 != 0;
    if (delta && full && model.is_sliding[layer] == (std::ranges::count(*full, real(layer + 1)) > 0))
      throw linear.error(
          "kda_layers",
          fmt::format("or full_attn_layers must have block {}, but not both; correct them", layer + 1));
  }
}

ModelSpec read_kimi_linear(const Family& family, const JsonFields& config) {
  Transformer model(family, config,
                    {.head_size = 64, .max_positions = 1048576, .norm_epsilon = 1e-5, .grouped_query = false},
                    {.max_positions = spelling_in(config, "model_max_length", "max_position_embeddings")});
  require_published(
      config,
      {{"mla_use_nope", "true"}, {"moe_router_activation_func", R"("sigmoid")"}, {"moe_layer_freq", "1"}});
  ExpertsConfig& experts = read_deepseek_experts(
      model, config, {.count = 256, .top_k = 8, .width = 1024, .scale = 2.446, .dense_layers = 1},
      "num_experts");
  experts.expert.in = {"w1", "w3"};
  experts.expert.out = "w2";
  model.read_mlp_layer_types();

  const JsonFields linear =
      config.object("linear_attn_config").value_or(JsonFields::parse("{}", "linear_attn_config"));
  model.local_mixer = make_half<KimiDeltaAttention>(read_kimi_delta(model, config, linear, "num_heads"));
  if (!config.has("layer_types")) read_kimi_layer_kinds(model, linear);
  model.read_layer_types("linear_attention");
  const LatentAttentionConfig attention = read_latent_attention(model, config, {});
  return model.build([&](int64_t layer, LayerConfig& own) {
    if (!model.is_sliding[layer]) own.mixer = make_half<LatentAttention>(attention);
  });
}

}  // namespace

Family kimi_linear() {
  return {.names = {.respellings = {{".forget_gate.", ".", true}, {".mlp.", ".block_sparse_moe.", true}}},
          .expert_targets = ExpertTargets::kByParameter,
          .stores_experts_apart = true,
          .read = read_kimi_linear};
}

}  // namespace peftrun::families
