#pragma once

#include <cstdint>

namespace peftrun {

// How training draws a token. The filters and their order are those of transformers.
struct SamplingRule {
  double temperature = 1;  // Above 0.
  int64_t top_k = 0;       // 0 for all.
  double top_p = 1;
  double min_p = 0;

  bool filters() const { return top_k > 0 || top_p < 1 || min_p > 0; }
};

}  // namespace peftrun
