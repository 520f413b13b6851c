#include "data/batching/mismatches.hpp"

#include <algorithm>
#include <numeric>

#include "core/error.hpp"

namespace peftrun {

std::vector<int64_t> answer_donors(const Dataset& dataset, std::span<const int64_t> examples) {
  std::vector<size_t> slots(examples.size());
  std::iota(slots.begin(), slots.end(), size_t{0});
  std::ranges::stable_partition(
      slots, [&](size_t slot) { return dataset[examples[slot]].feedback != Feedback::kRejected; });
  std::vector<int64_t> donors(slots.size());
  for (size_t i = 0; i < slots.size(); ++i) donors[slots[(i + 1) % slots.size()]] = examples[slots[i]];
  return donors;
}

PromptAndAnswer PromptAndAnswer::of(const Example& example) {
  const auto end = static_cast<int64_t>(last_labelled_run(example.labels).second);
  ensure(end > 1, "an example to mismatch has a trained token");
  int64_t first = 1;
  while (example.labels[first] == kIgnoreLabel) ++first;
  return {first, end - first};
}

int64_t PromptAndAnswer::tokens_within(int64_t max_length) const {
  return prompt + std::clamp<int64_t>(max_length - prompt, 1, answer);
}

Dataset mismatch(const Dataset& dataset, std::span<const int64_t> examples, std::span<const int64_t> donors,
                 int64_t max_length) {
  Dataset mismatched;
  for (size_t i = 0; i < examples.size(); ++i) {
    const Example own = dataset[examples[i]];
    const Example donor = dataset[donors[i]];
    const int64_t prompt = PromptAndAnswer::of(own).prompt;
    const auto [start, answer] = PromptAndAnswer::of(donor);
    const int64_t kept = PromptAndAnswer{prompt, answer}.tokens_within(max_length) - prompt;
    const auto joined = [&](std::span<const int32_t> Example::* part) {
      std::vector<int32_t> values((own.*part).begin(), (own.*part).begin() + prompt);
      values.insert(values.end(), (donor.*part).begin() + start, (donor.*part).begin() + start + kept);
      return values;
    };
    mismatched.add({joined(&Example::input_ids), joined(&Example::labels)});
  }
  return mismatched;
}

}  // namespace peftrun
