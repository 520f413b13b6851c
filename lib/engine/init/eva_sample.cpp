#include "engine/init/eva_sample.hpp"

#include <algorithm>
#include <numeric>

#include "core/random.hpp"

namespace peftrun {
namespace {

// A prompt has no labels, so all of it is observed.
Dataset draw_examples(const Dataset& data, uint64_t key) {
  std::vector<int64_t> order(data.size());
  std::iota(order.begin(), order.end(), 0);
  Dataset drawn;
  for (int64_t i = 0; i < data.size(); ++i) {  // The first steps of a Fisher-Yates shuffle.
    std::swap(order[i], order[i + derive_key(key, i) % (data.size() - i)]);
    Example example = data[order[i]];
    if (data.total_labels() == 0) example.labels = example.input_ids;
    const bool is_enough =
        drawn.total_labels() >= EvaSample::kMostObserved && i >= EvaSample::kFewestExamples;
    if (is_enough || (i > 0 && drawn.total_tokens() + example.tokens() > EvaSample::kMostTokens)) break;
    drawn.add(example);
  }
  return drawn;
}

}  // namespace

EvaSample EvaSample::draw(const Dataset& data, uint64_t seed) {
  const Dataset drawn = draw_examples(data, derive_key(seed, "eva"));
  std::vector<int64_t> examples(drawn.size());
  std::iota(examples.begin(), examples.end(), 0);
  const int64_t labels = drawn.total_labels();
  EvaSample sample{.examples = std::ssize(examples), .observed_tokens = std::min(labels, kMostObserved)};
  const MicroBatches batches = assign_to_ranks(drawn, examples, 1, kMicroBatchTokens, kMostTokens).front();
  int64_t seen = 0;
  for (const Slots& slots : batches) {
    PackedBatch& batch = sample.batches.emplace_back(pack(drawn, examples, slots, 0));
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
