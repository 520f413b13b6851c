#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "export/architectures.hpp"
#include "export/ggml_calls.hpp"
#include "model/ffn/routed_experts.hpp"
#include "model/mixers/attention.hpp"
#include "model/mixers/gated_delta_net.hpp"
#include "ops/attention/latent_attention.hpp"

namespace peftrun::gguf {

// A model's config in llama.cpp's terms.
struct Hyperparameters {
  std::string place;  // The model, for messages.
  const Architecture* architecture = nullptr;
  Metadata metadata;
  std::map<std::string, std::vector<float>> rope_factors;  // Tensors, by name.
  AttentionShape attention;
  std::optional<DeltaNetConfig> delta_net;
  std::optional<LatentShape> latent;
  std::vector<std::string> warnings;

  // Throws InputError for a family or a feature that llama.cpp would not run as peftrun does.
  static Hyperparameters read(const ModelSpec& spec, const fs::path& config_folder, const std::string& place);

  // These put the architecture's name before the key.
  void set(const std::string& key, Value value);
  void set_count(const std::string& key, int64_t value) { set(key, static_cast<uint32_t>(value)); }
  void set_real(const std::string& key, double value) { set(key, static_cast<float>(value)); }

  // Refuses the model for `feature`, unless llama.cpp can run it.
  void require(bool can_run, std::string_view feature) const;
};

// Adds the routers' rule, and which blocks have experts. `experts` has each block's, or null.
void describe_routing(Hyperparameters& model, const std::vector<const ExpertsConfig*>& experts);

// Refuses what differs from the published models, where llama.cpp's code has their constants.
void require_fixed_settings(const Hyperparameters& model, const ModelSpec& spec);

// Adds RoPE's part. `config` is the decoder's.
void describe_rope(Hyperparameters& model, const ModelSpec& spec, const JsonFields& config);

}  // namespace peftrun::gguf
