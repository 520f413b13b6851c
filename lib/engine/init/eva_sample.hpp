#pragma once

#include <vector>

#include "data/batching/packing.hpp"

namespace peftrun {

// The examples that EVA runs, and those of their tokens whose activations it observes. As in PEFT, these are
// tokens that have a label. It follows from the data and the seed.
struct EvaSample {
  static constexpr int64_t kMostObserved = 8192;
  static constexpr int64_t kFewestExamples = 32;  // As far as they fit:
  static constexpr int64_t kMostTokens = 32768;   // this and the next are exceeded only by a lone example.
  static constexpr int64_t kMicroBatchTokens = 1024;

  // Their `token_keys` are 1 for a token that is observed, and 0 for the others.
  std::vector<PackedBatch> batches;
  int64_t examples = 0;
  int64_t observed_tokens = 0;

  static EvaSample draw(const Dataset& data, uint64_t seed);
};

}  // namespace peftrun
