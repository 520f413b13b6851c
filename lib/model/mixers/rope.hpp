#pragma once

#include <vector>

#include "core/json_fields.hpp"

namespace peftrun {

// A model's rotary embedding, with its scaling applied.
struct Rope {
  std::vector<float> frequencies;  // One for each pair of features that rotates, in radians a position.
  double amplitude = 1;            // Multiplies cos and sin.

  // longrope: an example of more than `short_length` tokens takes these instead. Empty otherwise.
  std::vector<float> long_frequencies;
  int64_t short_length = 0;
};

// What a family assumes where config.json is silent, and how it spells the keys.
struct RopeDefaults {
  double theta = 1e4;
  std::optional<double> local_theta;          // Set if blocks with a sliding window have a rope of their own.
  std::optional<int64_t> local_head_size;     // Theirs, if it differs.
  std::optional<double> rotary_factor;        // The share of a head that rotates. Unset if all of it must.
  std::optional<int64_t> original_positions;  // original_max_position_embeddings
  bool yarn_is_longrope = false;
  bool takes_alpha = false;     // The type `dynamic` with an `alpha` is a fixed, larger theta.
  bool needs_settings = false;  // Without any, transformers would assume the published model's scaling.
  std::string theta_key = "rope_theta";
  std::string rotary_factor_key = "partial_rotary_factor";
};

// Reads config.json's `rope_parameters`, or the older `rope_theta` and `rope_scaling`. In a family whose
// blocks with a window have a rope of their own, that one follows the others'.
std::vector<Rope> read_ropes(const JsonFields& config, const RopeDefaults& defaults, int64_t head_size,
                             int64_t max_positions);

}  // namespace peftrun
