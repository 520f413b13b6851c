#pragma once

#include <optional>

#include "core/random.hpp"
#include "data/dataset.hpp"

// For the objectives under which the model answers.
namespace peftrun {

// What an example's answers are drawn with. `batch` counts the run's batches, and is unset in an evaluation,
// which so draws alike each time. The slot tells apart two copies of a prompt.
inline uint64_t sampling_key(uint64_t seed, std::optional<int64_t> batch, int64_t slot) {
  const uint64_t key = derive_key(seed, "sampling");
  return derive_key(batch ? derive_key(key, *batch) : derive_key(key, "evaluation"), slot);
}

// Adds an example whose labels are the answer's tokens.
inline void add_answered(Dataset& dataset, std::span<const int32_t> prompt, std::span<const int32_t> answer) {
  std::vector<int32_t> ids(prompt.begin(), prompt.end());
  std::vector<int32_t> labels(prompt.size(), kIgnoreLabel);
  for (std::vector<int32_t>* values : {&ids, &labels})
    values->insert(values->end(), answer.begin(), answer.end());
  dataset.add({ids, labels});
}

}  // namespace peftrun
