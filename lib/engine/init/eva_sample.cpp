#include "engine/init/eva_sample.hpp"

#include <algorithm>
#include <numeric>

#include "core/random.hpp"

namespace peftrun {
namespace {

std::vector<int64_t> draw_examples(const Dataset& data, uint64_t key) {
  std::vector<int64_t> order(data.size());
  std::iota(order.begin(), order.end(), 0);
  std::vector<int64_t> examples;
  TokenCounts counts;
  for (int64_t i = 0; i < data.size(); ++i) {  // The first steps of a Fisher-Yates shuffle.
    std::swap(order[i], order[i + derive_key(key, i) % (data.size() - i)]);
    const Example example = data[order[i]];
    const bool is_enough = counts.labels >= EvaSample::kMostObserved && i >= EvaSample::kFewestExamples;
    if (is_enough || (i > 0 && counts.tokens + example.tokens() > EvaSample::kMostTokens)) break;
    examples.push_back(order[i]);
    counts = {counts.tokens + example.tokens(), counts.labels + example.trained_tokens()};
  }
  return examples;
}

}  // namespace

EvaSample EvaSample::draw(const Dataset& data, uint64_t seed) {
  const std::vector<int64_t> examples = draw_examples(data, derive_key(seed, "eva"));
  const int64_t labels = count_tokens(data, examples).labels;
  EvaSample sample{.examples = std::ssize(examples), .observed_tokens = std::min(labels, kMostObserved)};
  const MicroBatches batches = assign_to_ranks(data, examples, 1, kMicroBatchTokens, kMostTokens).front();
  int64_t seen = 0;
  for (const Slots& slots : batches) {
    PackedBatch& batch = sample.batches.emplace_back(pack(data, examples, slots, 0));
    std::ranges::fill(batch.token_keys, 0);
    for (const int64_t before : batch.label_positions) {  // If there are too many, evenly spaced ones.
      batch.token_keys[before + 1] =
          (seen + 1) * sample.observed_tokens / labels - seen * sample.observed_tokens / labels;
      ++seen;
    }
  }
  return sample;
}

}  // namespace peftrun
