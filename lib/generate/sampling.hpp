#pragma once

#include <cstdint>
#include <span>

namespace peftrun {

// How a token is chosen from the logits. The rules and their order are those of transformers.
struct Sampling {
  double repetition_penalty = 1;
  double temperature = 0;  // 0 takes the likeliest token.
  int64_t top_k = 0;       // 0 for all.
  double top_p = 1;

  // `logits` are finite, and are overwritten. `earlier` are the sequence's tokens, and `draw` is in [0, 1).
  int32_t choose(std::span<float> logits, std::span<const int32_t> earlier, double draw) const;
};

}  // namespace peftrun
