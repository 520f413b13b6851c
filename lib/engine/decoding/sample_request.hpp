#pragma once

#include <cstdint>
#include <set>
#include <span>
#include <vector>

#include "config/values/sampling.hpp"

namespace peftrun {

struct SampleRequest {
  struct Group {
    std::span<const int32_t> prompt;
    uint64_t key = 0;  // With an answer's number in the group and a token's position, it fixes each draw.
  };

  std::vector<Group> groups;
  int64_t answers_per_group = 1;
  int64_t max_tokens = 0;
  SamplingRule rule;
  std::set<int32_t> stop_tokens;
};

struct SampledAnswer {
  std::vector<int32_t> ids;  // At least one, with the stop token if one came.
  bool stopped = false;      // By a stop token, and not by its length.
  double entropy = 0;        // Summed over its tokens. NaN if the logits were not finite, which ended it.
};

}  // namespace peftrun
