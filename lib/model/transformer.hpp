#pragma once

#include <set>

#include "model/ffn/routed_experts.hpp"
#include "model/mixers/attention.hpp"
#include "model/model_spec.hpp"

namespace peftrun {

// transformers' values for the keys that a family's config.json may leave out. Those that are unset here are
// required, or follow from the others.
struct TransformerDefaults {
  std::optional<int64_t> vocabulary;
  std::optional<int64_t> hidden;
  std::optional<int64_t> intermediate;
  std::optional<int64_t> layers;
  std::optional<int64_t> heads;
  std::optional<int64_t> kv_heads;
  std::optional<int64_t> head_size;
  std::optional<int64_t> max_positions;
  double norm_epsilon = 1e-6;
  std::string activation = "silu";
  bool gated_mlp =
      true;  // Otherwise the intermediate size may be left out, and is four times the hidden size.
  bool grouped_query = true;  // Otherwise num_key_value_heads means nothing.
  bool tied_head = false;
};

// How the family spells them.
struct TransformerKeys {
  std::string hidden = "hidden_size";
  std::string intermediate = "intermediate_size";
  std::string layers = "num_hidden_layers";
  std::string heads = "num_attention_heads";
  std::string max_positions = "max_position_embeddings";
  std::string norm_epsilon = "rms_norm_eps";
  std::string activation = "hidden_act";
};

// What a family may set for each block by itself.
struct LayerConfig {
  AttentionConfig attention;
  MlpConfig mlp;
  BlockLayout layout;
  // At first these make the model's usual halves, from the fields above as they are in the end.
  Block::Make<Mixer> mixer;
  Block::Make<FeedForward> ffn;
};

// A model while a family reads it. It starts as Llama, with the sizes in config.json; the family sets the
// fields in which it differs, and calls build(). Errors are InputError.
class Transformer {
 public:
  // The config must outlive it.
  Transformer(const Family& family, const JsonFields& config, const TransformerDefaults& defaults,
              const TransformerKeys& keys = {});

  ModelSpec spec;  // Without blocks and ropes.
  BlockLayout layout;
  AttentionConfig attention;
  MlpConfig mlp;
  RopeDefaults rope;
  bool rotates_adjacent_pairs = false;
  std::vector<bool> is_sliding;  // By layer: whether attention.rule.window applies. At first it does in all.
  Block::Make<Mixer> local_mixer;  // If set, it replaces attention in the layers that is_sliding marks.
  std::optional<ExpertsConfig> experts;
  bool keeps_mlp_beside_experts = false;  // As MlpWithExperts.
  std::set<int64_t> dense_layers;         // That have the MLP in place of the experts.

  // A null counts as false, as in Python.
  bool read_flag(const std::string& key, bool fallback) const;
  void read_attention_bias(bool fallback);
  void read_sliding_window(std::optional<int64_t> fallback);
  // Makes the last of each `period` layers one of full attention.
  void set_full_attention_period(int64_t period);
  // Where there are `layer_types`, they replace is_sliding, which marks those that are `local`.
  void read_layer_types(const std::string& local = "sliding_attention");
  // Where there are `mlp_layer_types`, they replace dense_layers.
  void read_mlp_layer_types();
  // By layer, each one of `known`. Unset if there is no such key.
  std::optional<std::vector<std::string>> read_layer_names(const std::string& key,
                                                           const std::vector<std::string>& known) const;
  // By layer: whether the key's list, which must cover all layers, has anything but 0. Unset if there is
  // none.
  std::optional<std::vector<bool>> read_layer_flags(const std::string& key) const;
  // They start with the MLP's width and activation.
  ExpertsConfig& read_experts(const std::string& count_key, int64_t default_count, int64_t default_top_k,
                              const std::string& top_k_key = "num_experts_per_tok");
  // n_group and topk_group of the experts' routing.
  void read_expert_groups(int64_t default_groups, int64_t default_chosen);
  // A gated MLP of this width, with the usual names below `path`.
  MlpConfig mlp_under(const std::string& path, int64_t width) const;

  // `adjust` may change each layer.
  ModelSpec build(const std::function<void(int64_t layer, LayerConfig&)>& adjust = {}) const;

 private:
  const JsonFields& config_;
};

// Throws InputError unless attention can have this shape. `config` is where the sizes came from.
void check_attention_shape(const JsonFields& config, const AttentionShape& shape);

// The key's count, or `fallback`. Throws InputError if that is above `most`.
int64_t read_at_most(const JsonFields& config, const std::string& key, int64_t fallback, int64_t most);

// For a key that transformers knows by two names: `usual`, unless the config has only `other`.
std::string spelling_in(const JsonFields& config, const std::string& usual, const std::string& other);

}  // namespace peftrun
