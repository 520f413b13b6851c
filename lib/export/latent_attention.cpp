#include "export/latent_attention.hpp"

#include <ATen/ops/arange.h>

#include <cmath>

namespace peftrun::gguf {

const LatentAttentionConfig* latent_attention_in(const Block& block) {
  const auto* const attention = dynamic_cast<const LatentAttention*>(block.mixer());
  return attention != nullptr ? &attention->config() : nullptr;
}

void describe_latent_attention(Hyperparameters& model, const ModelSpec& spec,
                               const LatentAttentionConfig& attention) {
  const LatentShape& shape = attention.shape;
  model.require(attention.adjacent_pairs, "rope_interleave: false");
  model.require(spec.experts > 0, "a model without experts");
  // It knows some models without q_a_proj by their sizes alone.
  const bool seems_lite =
      spec.layers == 26 || spec.layers == 27 || (spec.layers == 48 && spec.vocabulary == 128256);
  model.require(!seems_lite || attention.query_rank == 0,
                fmt::format("a q_lora_rank in {} blocks", spec.layers));
  if (!model.latent && spec.norms.epsilon != attention.norm_epsilon) {
    model.warnings.push_back(
        fmt::format("llama.cpp gives the latents' norms the model's epsilon of {}, where transformers has "
                    "{}, so its text may differ slightly",
                    spec.norms.epsilon, attention.norm_epsilon));
  }
  model.latent = shape;
  model.set_count("attention.head_count", shape.heads);
  model.set_count("attention.head_count_kv", 1);
  model.set_count("attention.q_lora_rank", attention.query_rank);
  model.set_count("attention.kv_lora_rank", attention.latent_size);
  model.set_count("attention.key_length", attention.latent_size + shape.shared_size);
  model.set_count("attention.value_length", attention.latent_size);
  model.set_count("attention.key_length_mla", shape.key_size());
  model.set_count("attention.value_length_mla", shape.value_size);
  if (attention.query_growth) {
    model.set_real("attention.temperature_scale", attention.query_growth->beta);
    model.set_count("attention.temperature_length", attention.query_growth->period);
  }
}

// llama.cpp would apply any other amplitude of the table to the whole scores as well.
void describe_latent_mscale(Hyperparameters& model, const Rope& rope, const JsonFields& settings) {
  model.require(settings.is_active("mscale_all_dim") && std::abs(rope.amplitude - 1) < 1e-6,
                "YaRN without an mscale_all_dim that equals mscale");
  model.set_real("rope.scaling.yarn_log_multiplier",
                 0.1 * settings.required(&JsonFields::number, "mscale_all_dim"));
}

std::vector<Destination> split_latent_expansion(const Module& module, const LatentShape& shape) {
  const std::vector<Tensor> rows = at::arange(module.out, at::kLong)
                                       .view({shape.heads, -1})
                                       .split_with_sizes({shape.own_size, shape.value_size}, 1);
  return {{.name = "attn_k_b",
           .modules = {module},
           .rows = rows[0].flatten(),
           .file_shape = {shape.heads, module.in, shape.own_size},
           .transposed_heads = shape.heads},
          {.name = "attn_v_b",
           .modules = {module},
           .rows = rows[1].flatten(),
           .file_shape = {shape.heads, shape.value_size, module.in}}};
}

LazyTensor transpose_each_head(const LazyTensor& tensor, int64_t heads) {
  return LazyTensor::from(tensor.read().unflatten(0, {heads, -1}).mT().flatten(0, 1));
}

}  // namespace peftrun::gguf
