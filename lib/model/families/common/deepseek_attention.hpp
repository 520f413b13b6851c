#pragma once

#include <cmath>

#include "kernels/api/cached_attention.hpp"
#include "model/mixers/latent_attention.hpp"
#include "model/transformer.hpp"

// Latent attention, as DeepSeek's config.json gives it.
namespace peftrun::families {

struct DeepseekAttentionDefaults {
  std::optional<int64_t> query_rank;
  int64_t latent_size = 512;
  int64_t own_size = 128;
  int64_t shared_size = 64;
  int64_t value_size = 128;
};

// Without rotation.
inline LatentAttentionConfig read_latent_attention(const Transformer& model, const JsonFields& config,
                                                   const DeepseekAttentionDefaults& defaults) {
  constexpr int64_t kLargest = kernels::kLargestCachedHead;
  const int64_t heads = model.attention.shape.heads;
  if (config.count("num_key_value_heads").value_or(heads) != heads)
    throw config.error("num_key_value_heads",
                       fmt::format("is {}, but latent attention has a key for each head; make it {}",
                                   config.show("num_key_value_heads"), heads));
  const LatentShape shape{
      .heads = heads,
      .own_size = read_at_most(config, "qk_nope_head_dim", defaults.own_size, kLargest),
      .shared_size = read_at_most(config, "qk_rope_head_dim", defaults.shared_size, kLargest / 2),
      .value_size = read_at_most(config, "v_head_dim", defaults.value_size, kLargest)};
  return {
      .hidden = model.spec.hidden,
      .shape = shape,
      .query_rank = config.or_default(&JsonFields::count, "q_lora_rank", defaults.query_rank).value_or(0),
      .latent_size = read_at_most(config, "kv_lora_rank", defaults.latent_size, kLargest - shape.shared_size),
      .scale = 1 / std::sqrt(real(shape.key_size())),
      .bias = {model.read_flag("attention_bias", false), "attention_bias"}};
}

// YaRN's mscale_all_dim multiplies whole queries and keys, beside what the rotary table does to some
// features.
inline double read_latent_mscale(const JsonFields& config) {
  const std::optional<JsonFields> rope =
      config.object(config.is_active("rope_scaling") ? "rope_scaling" : "rope_parameters");
  if (!rope || !rope->is_active("mscale_all_dim")) return 1;
  if (rope->text(spelling_in(*rope, "rope_type", "type")).value_or("default") == "default") return 1;
  const double factor = rope->required(&JsonFields::positive, "factor");
  return factor <= 1 ? 1 : 1 + 0.1 * rope->required(&JsonFields::number, "mscale_all_dim") * std::log(factor);
}

// With this attention in every block that has no local mixer, and RoPE on its shared features. `rope_width`
// is what the family's partial_rotary_factor is a share of.
inline ModelSpec build_with_latent_attention(
    Transformer& model, const JsonFields& config, LatentAttentionConfig attention, int64_t rope_width,
    const std::function<void(int64_t layer, LayerConfig&)>& adjust = {}) {
  const int64_t rotated = attention.shape.shared_size;
  if (rotated % 2 != 0) throw config.error("qk_rope_head_dim", fmt::format("is {}; make it even", rotated));
  attention.rope = 0;
  attention.adjacent_pairs = model.read_flag("rope_interleave", true);
  attention.scale *= std::pow(read_latent_mscale(config), 2);
  model.attention.shape.head_size = rope_width;
  model.rope.rotary_factor = real(rotated) / real(rope_width);
  ModelSpec spec = model.build([&](int64_t layer, LayerConfig& own) {
    if (!model.local_mixer || !model.is_sliding[layer]) own.mixer = make_half<LatentAttention>(attention);
    if (adjust) adjust(layer, own);
  });
  if (2 * std::ssize(spec.ropes.front().frequencies) != rotated)
    throw config.error("partial_rotary_factor",
                       fmt::format("does not cover the {} features of qk_rope_head_dim; make it {}", rotated,
                                   *model.rope.rotary_factor));
  return spec;
}

}  // namespace peftrun::families
