#include "data/batching/shared_prompts.hpp"

#include <algorithm>
#include <utility>

#include "core/units.hpp"

namespace peftrun {
namespace {

int64_t tokens_before_first_label(const PackedBatch& batch, size_t sequence) {
  const auto first = std::ranges::lower_bound(batch.label_positions, batch.boundaries[sequence]);
  const int64_t end = batch.boundaries[sequence + 1];
  return (first == batch.label_positions.end() ? end : std::min(*first, end)) - batch.boundaries[sequence];
}

template <typename Value>
std::vector<Value> picked(const std::vector<Value>& values, const std::vector<int64_t>& indices) {
  std::vector<Value> result(indices.size());
  std::ranges::transform(indices, result.begin(), [&](int64_t index) { return values[index]; });
  return result;
}

}  // namespace

int64_t shared_tokens(const Example& example) {
  const auto [chosen, rejected] = SequenceLengths::of(example);
  const auto is_scored_when_rejected = [&](int64_t position) {
    return position + 1 < rejected && example.labels[chosen + position + 1] != kIgnoreLabel;
  };
  int64_t shared = 0;
  while (shared < std::min(chosen, rejected) &&
         example.input_ids[shared] == example.input_ids[chosen + shared] && !is_scored_when_rejected(shared))
    ++shared;
  return shared;
}

void share_prompts(PackedBatch& batch, std::span<const int64_t> groups) {
  for (size_t i = 0; i + 1 < batch.boundaries.size(); ++i) {
    const int64_t start = batch.boundaries[i];
    const bool follows =
        groups.empty() ? i % 2 == 1 : i > 0 && groups[batch.slots[i]] == groups[batch.slots[i - 1]];
    const int64_t before = follows ? batch.boundaries[i - 1] : 0;
    const int64_t most = follows ? std::min(start - before, tokens_before_first_label(batch, i)) : 0;
    int64_t shared = 0;
    for (; shared < most && batch.input_ids[before + shared] == batch.input_ids[start + shared]; ++shared)
      batch.token_at_place.push_back(batch.token_at_place[before + shared]);
    for (int64_t place = start + shared; place < batch.boundaries[i + 1]; ++place) {
      batch.token_at_place.push_back(std::ssize(batch.place_of_token));
      batch.place_of_token.push_back(place);
    }
  }
  batch.input_ids = picked(batch.input_ids, batch.place_of_token);
  batch.token_keys = picked(batch.token_keys, batch.place_of_token);
  batch.label_positions = picked(batch.token_at_place, batch.label_positions);
}

std::vector<MicroBatches> assign_groups_to_ranks(const Dataset& dataset, std::span<const int64_t> examples,
                                                 std::span<const int64_t> groups, int ranks,
                                                 int64_t micro_batch_tokens, int64_t attention_span) {
  const int64_t parts = ranks == 1 ? 1 : int64_t{2} * ranks;
  const int64_t most = std::min(micro_batch_tokens, ceil_div(count_tokens(dataset, examples).tokens, parts));
  std::vector<Slots> runs;
  std::vector<SequenceLengths> lengths;
  for (int64_t slot = 0; slot < std::ssize(examples); ++slot) {
    const int64_t tokens = dataset[examples[slot]].tokens();
    if (slot == 0 || groups[slot] != groups[slot - 1] || lengths.back().first + tokens > most) {
      runs.emplace_back();
      lengths.emplace_back();
    }
    runs.back().push_back(slot);
    lengths.back().first += tokens;
  }
  // A run of n sequences attends over an nth of its length.
  const int64_t per_run = std::max<int64_t>(1, std::ssize(examples) / std::max<int64_t>(1, std::ssize(runs)));
  std::vector<MicroBatches> by_rank =
      assign_to_ranks(lengths, ranks, micro_batch_tokens, attention_span * per_run);
  for (MicroBatches& batches : by_rank) {
    for (Slots& batch : batches) {
      for (const int64_t run : std::exchange(batch, {}))
        batch.insert(batch.end(), runs[run].begin(), runs[run].end());
    }
  }
  return by_rank;
}

}  // namespace peftrun
