#pragma once

#include <span>
#include <vector>

#include "config/values/sampling.hpp"
#include "device/compute.hpp"

namespace peftrun {

struct DrawnToken {
  int32_t id = 0;
  float entropy = 0;  // Of the distribution before the rule's filters. NaN if the logits are not finite.
};

// So many rows are sorted at a time for top_p.
constexpr int64_t kRowsPerSort = 8;

// Draws a token for each row, on the device, as kernels::SampleTokens defines. logits: [keys, vocabulary],
// before the model's soft cap.
std::vector<DrawnToken> sample_tokens(const Tensor& logits, float cap, const SamplingRule& rule,
                                      std::span<const uint64_t> keys, const Compute& compute);

}  // namespace peftrun
