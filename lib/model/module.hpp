#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace peftrun {

struct ModelSpec;

constexpr const char* kHeadPath = "lm_head";

// A module that holds parameters, under the path that transformers and PEFT use. The unit's layout, the
// checkpoint's names, the adapter's targets, the merge and the memory plan all follow from these.
struct Module {
  enum class Kind {
    kLinear,  // It lies in a block.
    kNorm,
    kEmbedding,
    kHead,
    kPositions,
    kLayerEmbedding,  // A second embedding, with some columns for each block.
    kNgramShard,      // Some rows of an NgramTable, as a checkpoint stores them.
    kTensor,          // Any other frozen tensor of a block. `path` is its whole name.
  };
  // Of a kLinear. A kGate weighs experts as a kRouter does, but to PEFT it is a linear layer like any other.
  enum class Part { kOther, kMixer, kMlp, kRouter, kGate, kExpert };

  std::string path;  // "model.layers.3.self_attn.q_proj"
  Kind kind = Kind::kLinear;
  // Learned positions count to the first block, the final norm to the last, and the embeddings and lm_head to
  // one after it.
  int64_t layer = 0;
  int64_t in = 0;  // The embedding's is the vocabulary.
  int64_t out = 0;
  bool has_bias = false;
  std::string_view bias_key;  // The key of config.json that switches the bias, if there is one.
  Part part = Part::kOther;
  float weight_offset = 0;      // A norm multiplies by its weight plus this.
  float epsilon = 0;            // A norm's.
  bool subtracts_mean = false;  // A LayerNorm does.
  bool keep_float32 = false;    // Stored in float32, it is not narrowed to the compute type.
  std::vector<int64_t> shape;   // A kTensor's.
  int64_t norm_groups = 1;      // As NormLayer::groups.
  bool gets_gradient = true;    // One that only makes choices does not, so no new adapter goes on it.

  static Module embedding(const ModelSpec& spec);
  static Module head(const ModelSpec& spec);
  static Module final_norm(const ModelSpec& spec);
  static std::optional<Module> positions(const ModelSpec& spec);
  static std::optional<Module> layer_embedding(const ModelSpec& spec);

  // The embedding or lm_head.
  bool spans_vocabulary() const { return kind == Kind::kEmbedding || kind == Kind::kHead; }
  // The linear layers that are quantized: all but those that weigh experts.
  bool is_projection() const { return kind == Kind::kLinear && part != Part::kRouter && part != Part::kGate; }
  bool is_adaptable() const { return kind == Kind::kLinear || kind == Kind::kNorm || spans_vocabulary(); }
  // transformers holds these as bare parameters, not as linear layers.
  bool is_expert_or_router() const { return part == Part::kExpert || part == Part::kRouter; }
  bool can_have_bias() const { return has_bias || !bias_key.empty(); }
  std::string weight() const { return kind == Kind::kTensor ? path : path + ".weight"; }
  std::string bias() const { return path + ".bias"; }
  std::vector<int64_t> weight_shape() const;
};

using Modules = std::vector<Module>;

// The norms of a model.
struct NormStyle {
  bool is_layer_norm = false;  // In place of RMSNorm.
  bool has_bias = false;
  float epsilon = 0;
  float weight_offset = 0;
  int64_t groups = 1;  // As NormLayer::groups.

  Module module(std::string path, int64_t layer, int64_t width) const;
};

}  // namespace peftrun
