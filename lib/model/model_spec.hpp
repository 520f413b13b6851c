#pragma once

#include <filesystem>

#include "core/json.hpp"
#include "model/block.hpp"
#include "model/family.hpp"
#include "model/mixers/rope.hpp"
#include "model/residual/ngram_table.hpp"
#include "quant/stored_formats.hpp"

namespace peftrun {

// A decoder's architecture, as its config.json gives it.
struct ModelSpec {
  const Family* family = nullptr;
  int64_t vocabulary = 0;
  int64_t hidden = 0;
  int64_t streams = 1;  // Of the residual, each of `hidden` features. All start as the embedding.
  int64_t layers = 0;
  int64_t max_positions = 0;
  int64_t experts = 0;  // In each block that has any.
  int64_t experts_per_token = 0;
  std::vector<std::shared_ptr<const Block>> blocks;
  std::vector<Rope> ropes;  // Empty where positions are learned.
  NormStyle norms;
  std::optional<NormStyle> final_norm;  // If it differs from `norms`.
  double embedding_scale = 1;
  bool scales_after_embedding = false;  // In transformers: outside its module, and so after NEFTune's noise.
  bool norms_embedding = false;         // By an RMSNorm without a weight.
  struct LayerEmbedding {
    int64_t tokens = 0;
    int64_t width = 0;  // For each block.
  };
  std::optional<LayerEmbedding> layer_embedding;  // See PerLayerInput.
  double logit_scale = 1;                         // It comes before the cap.
  float logit_cap = 0;
  // Modules that a checkpoint may hold though the model has no use for them. They count as other parts.
  std::vector<std::string> unused_paths;
  std::vector<NgramTable> ngram_tables;  // All have as many heads, of one width.
  bool tied_head = false;
  bool head_has_bias = false;
  std::optional<StoredFormat> quantized;  // Of a checkpoint that is already so.

  int64_t residual_width() const { return streams * hidden; }
  bool has_final_norm() const { return !family->names.final_norm.empty(); }
  const Block& block(int64_t layer) const { return *blocks.at(layer); }
  void add_block(const BlockLayout& layout, const Block::Make<Mixer>& make_mixer,
                 const Block::Make<FeedForward>& make_ffn);
};

// Throws InputError for a family, or a value that changes the maths, that is not implemented.
ModelSpec read_model_spec(const std::filesystem::path& folder);

// In the order of a forward pass.
Modules all_modules(const ModelSpec& spec);

// Gives the module a bias through its key of config.json, which governs other modules too.
void enable_bias(ModelSpec& spec, const Module& module);

// Makes a base's config.json that of its merged model: plain weights, with this vocabulary, tying and biases.
void update_config(Json& config, const ModelSpec& merged);

}  // namespace peftrun
