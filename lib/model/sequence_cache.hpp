#pragma once

#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include "device/compute.hpp"

namespace peftrun {

// What a mixer keeps of a sequence between decoding steps, in elements of the compute type.
struct CacheShape {
  int64_t token_elements = 0;  // A token's keys and values,
  int64_t window = 0;          // for so many last tokens, or with 0 for all.
  int64_t state_elements = 0;  // About what a recurrent state takes.
};

using StateKey = std::pair<int64_t, int>;  // A block, and one of the recurrent states in it.

// One sequence's row of a state. The rows stay stacked while the micro-batch stays the same.
struct RecurrentCache {
  Tensor stacked;  // [sequences, ...]
  int64_t row = 0;
};

struct SequenceCache {
  std::vector<std::vector<Tensor>> pages;  // For each pool of the model's CacheLayout.
  std::map<StateKey, RecurrentCache> recurrent;
  int64_t tokens = 0;  // How many of the sequence's have passed through.
};

}  // namespace peftrun
