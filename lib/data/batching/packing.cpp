#include "data/batching/packing.hpp"

#include <algorithm>
#include <functional>
#include <limits>
#include <map>
#include <numeric>
#include <queue>

#include "core/error.hpp"
#include "core/random.hpp"
#include "core/units.hpp"

namespace peftrun {
namespace {

// Here `lengths` is indexed by slot, and `slots` runs from the longest example to the shortest.
using Lengths = std::span<const int64_t>;

Slots longest_first(Lengths lengths) {
  Slots slots(lengths.size());
  std::iota(slots.begin(), slots.end(), int64_t{0});
  std::ranges::sort(slots, {}, [&](int64_t slot) { return std::pair(-lengths[slot], slot); });
  return slots;
}

int64_t tokens_in(const Slots& bin, Lengths lengths) {
  int64_t tokens = 0;
  for (const int64_t slot : bin) tokens += lengths[slot];
  return tokens;
}

// Gives each slot in turn to the bin with the least cost so far; a tie goes to the earlier bin.
template <typename Cost>
std::vector<Slots> balance(std::span<const int64_t> slots, size_t count, const Cost& cost) {
  using Load = std::pair<double, size_t>;
  std::priority_queue<Load, std::vector<Load>, std::greater<>> loads;
  for (size_t bin = 0; bin < count; ++bin) loads.emplace(0, bin);
  std::vector<Slots> bins(count);
  for (const int64_t slot : slots) {
    const auto [load, bin] = loads.top();
    loads.pop();
    bins[bin].push_back(slot);
    loads.emplace(load + cost(slot), bin);
  }
  return bins;
}

// Gives each slot in turn to the fullest bin that has room for it.
MicroBatches fit_tightly(std::span<const int64_t> slots, Lengths lengths, int64_t capacity) {
  std::multimap<int64_t, size_t> by_room;
  MicroBatches bins;
  for (const int64_t slot : slots) {
    auto found = by_room.lower_bound(lengths[slot]);
    if (found == by_room.end()) {
      found = by_room.emplace(capacity, bins.size());
      bins.emplace_back();
    }
    const auto [room, bin] = *found;
    by_room.erase(found);
    bins[bin].push_back(slot);
    by_room.emplace(room - lengths[slot], bin);
  }
  return bins;
}

// The tight fit finds how few bins will do, but can leave the last nearly empty. Balancing over that many
// evens them out, and overflows only when all are nearly full anyway.
MicroBatches split(std::span<const int64_t> slots, Lengths lengths, int64_t capacity) {
  const auto length = [&](int64_t slot) { return static_cast<double>(lengths[slot]); };
  const auto fits = [&](const Slots& bin) { return bin.size() == 1 || tokens_in(bin, lengths) <= capacity; };
  MicroBatches bins = fit_tightly(slots, lengths, capacity);
  if (MicroBatches even = balance(slots, bins.size(), length); std::ranges::all_of(even, fits))
    bins = std::move(even);
  for (Slots& bin : bins) std::ranges::sort(bin);
  return bins;
}

void append(PackedBatch& batch, const Example& sequence, uint64_t key) {
  const int64_t start = batch.boundaries.back();
  ensure(start + sequence.tokens() <= std::numeric_limits<int32_t>::max(),
         "a micro-batch has under 2^31 tokens");
  for (int64_t position = 0; position < sequence.tokens(); ++position) {
    batch.input_ids.push_back(sequence.input_ids[position]);
    batch.positions.push_back(position);
    batch.token_keys.push_back(derive_key(key, position));
    if (position > 0 && sequence.labels[position] != kIgnoreLabel) {
      batch.label_positions.push_back(start + position - 1);
      batch.label_ids.push_back(sequence.labels[position]);
    }
  }
  batch.boundaries.push_back(static_cast<int32_t>(start + sequence.tokens()));
  batch.label_counts.push_back(sequence.trained_tokens());
}

}  // namespace

SequenceLengths SequenceLengths::of(const Example& example) {
  const int64_t first = example.is_pair() ? example.rejected_start : example.tokens();
  return {first, example.tokens() - first};
}

std::vector<MicroBatches> assign_to_ranks(const Dataset& dataset, std::span<const int64_t> examples,
                                          int ranks, int64_t micro_batch_tokens, int64_t attention_span) {
  std::vector<SequenceLengths> lengths(examples.size());
  std::ranges::transform(examples, lengths.begin(),
                         [&](int64_t index) { return SequenceLengths::of(dataset[index]); });
  return assign_to_ranks(lengths, ranks, micro_batch_tokens, attention_span);
}

std::vector<MicroBatches> assign_to_ranks(std::span<const SequenceLengths> examples, int ranks,
                                          int64_t micro_batch_tokens, int64_t attention_span) {
  ensure(ranks > 0 && micro_batch_tokens > 0 && attention_span > 0,
         "assigning to ranks needs positive sizes");
  std::vector<int64_t> lengths(examples.size());
  std::ranges::transform(examples, lengths.begin(), &SequenceLengths::tokens);

  const auto cost = [&](int64_t slot) {
    double total = 0;
    for (const int64_t length : {examples[slot].first, examples[slot].second}) {
      const auto n = static_cast<double>(length);
      total += n + n * n / static_cast<double>(attention_span);
    }
    return total;
  };
  std::vector<MicroBatches> work;
  work.reserve(ranks);
  for (const Slots& share : balance(longest_first(lengths), ranks, cost))
    work.push_back(split(share, lengths, micro_batch_tokens));
  return work;
}

int64_t count_passes(const std::vector<std::vector<int64_t>>& tokens, int64_t most_batches,
                     int64_t most_tokens) {
  int64_t busiest = 0;
  for (const std::vector<int64_t>& batches : tokens) busiest = std::max(busiest, std::ssize(batches));
  int64_t passes = ceil_div(busiest, most_batches);
  const auto fits = [&](const std::vector<int64_t>& batches) {
    std::vector<int64_t> sums(passes);
    for (int64_t i = 0; i < std::ssize(batches); ++i) {
      sums[i % passes] += batches[i];
      if (i >= passes && sums[i % passes] > most_tokens) return false;
    }
    return true;
  };
  while (!std::ranges::all_of(tokens, fits)) ++passes;
  return passes;
}

PackedBatch pack(const Dataset& dataset, std::span<const int64_t> examples, std::span<const int64_t> slots,
                 uint64_t step_key) {
  PackedBatch batch{.boundaries = {0}, .slots = {slots.begin(), slots.end()}};
  for (const int64_t slot : slots) {
    ensure(slot >= 0 && slot < std::ssize(examples), "a slot lies within its step");
    uint64_t key = derive_key(step_key, slot);
    for (const Example& sequence : dataset[examples[slot]].sequences()) {
      append(batch, sequence, key);
      key = derive_key(key, "rejected");
    }
  }
  return batch;
}

TokenCounts count_tokens(const Dataset& dataset, std::span<const int64_t> examples) {
  TokenCounts counts;
  for (const int64_t index : examples) {
    counts.tokens += dataset[index].tokens();
    counts.labels += dataset[index].trained_tokens();
  }
  return counts;
}

}  // namespace peftrun
