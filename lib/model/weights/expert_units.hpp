#pragma once

#include <vector>

#include "model/ffn/routed_experts.hpp"
#include "model/weights/model_units.hpp"

namespace peftrun {

// A unit that holds some of a block's routed experts.
struct ExpertUnit {
  int unit = 0;
  ExpertRange experts;
};

// A model's units, with the routed experts taken out of their blocks' units.
struct SplitUnits {
  std::vector<Unit> units;  // The model's own under their numbers, and then the experts'.
  int first_expert_unit = 0;
  std::vector<std::vector<ExpertUnit>> by_layer;

  // Into `count` units for each block, or one for each expert if those are fewer. With 0 nothing is split.
  static SplitUnits of(const ModelUnits& model, int64_t count);
};

// Null for a block without experts.
const RoutedFeedForward* routed_ffn_of(const Block& block);

// Whether a recomputed block needs its experts' output before its backward pass can begin.
bool backward_reads_experts(const ModelSpec& spec, int64_t layer);

}  // namespace peftrun
