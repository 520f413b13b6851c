#include "data/batching/shared_prompts.hpp"

#include <algorithm>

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
  const auto predicts_label = [&](int64_t start, int64_t length, int64_t position) {
    return position + 1 < length && example.labels[start + position + 1] != kIgnoreLabel;
  };
  int64_t shared = 0;
  while (shared < std::min(chosen, rejected) &&
         example.input_ids[shared] == example.input_ids[chosen + shared] &&
         !predicts_label(0, chosen, shared) && !predicts_label(chosen, rejected, shared))
    ++shared;
  return shared;
}

void share_prompts(PackedBatch& batch) {
  for (size_t side = 0; side + 2 < batch.boundaries.size(); side += 2) {
    const int64_t chosen = batch.boundaries[side];
    const int64_t rejected = batch.boundaries[side + 1];
    const int64_t most =
        std::min(tokens_before_first_label(batch, side), tokens_before_first_label(batch, side + 1));
    int64_t shared = 0;
    while (shared < most && batch.input_ids[chosen + shared] == batch.input_ids[rejected + shared]) ++shared;

    for (int64_t place = chosen; place < batch.boundaries[side + 2]; ++place) {
      if (place >= rejected && place < rejected + shared) {
        batch.token_at_place.push_back(batch.token_at_place[chosen + place - rejected]);
      } else {
        batch.token_at_place.push_back(std::ssize(batch.place_of_token));
        batch.place_of_token.push_back(place);
      }
    }
  }
  batch.input_ids = picked(batch.input_ids, batch.place_of_token);
  batch.token_keys = picked(batch.token_keys, batch.place_of_token);
  batch.label_positions = picked(batch.token_at_place, batch.label_positions);
}

}  // namespace peftrun
