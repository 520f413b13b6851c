#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "data/dataset.hpp"

// `examples` is one step's list of indices into the data set. A slot is an index into that list.
namespace peftrun {

using Slots = std::vector<int64_t>;       // One micro-batch.
using MicroBatches = std::vector<Slots>;  // One rank's work; it can be empty.

// Assigns the examples to `ranks` ranks by cost, then packs each rank's into few, evenly filled micro-batches
// of at most `micro_batch_tokens`; a longer example goes alone, and a pair is never split. A sequence of n
// tokens costs n * (1 + n / attention_span): `attention_span` is the length at which attention costs as much
// as the rest.
std::vector<MicroBatches> assign_to_ranks(const Dataset& dataset, std::span<const int64_t> examples,
                                          int ranks, int64_t micro_batch_tokens, int64_t attention_span);

// All that assign_to_ranks needs to know of an example.
struct SequenceLengths {
  int64_t first = 0;
  int64_t second = 0;  // 0 unless it is a pair.

  static SequenceLengths of(const Example& example);
  int64_t tokens() const { return first + second; }
};

// The same, with the lengths of each slot.
std::vector<MicroBatches> assign_to_ranks(std::span<const SequenceLengths> examples, int ranks,
                                          int64_t micro_batch_tokens, int64_t attention_span);

// Pass p of n takes a rank's micro-batches p, p + n, and so on. Gives the least n with which no pass has
// over `most_batches` of them, nor over `most_tokens` unless in one.  tokens: [ranks][micro-batches].
int64_t count_passes(const std::vector<std::vector<int64_t>>& tokens, int64_t most_batches,
                     int64_t most_tokens);

// Sequences end to end, with no padding. A pair gives two: the chosen, then the rejected.
struct PackedBatch {
  std::vector<int64_t> input_ids;        // [tokens]
  std::vector<int64_t> positions;        // [tokens], from 0 in each sequence.
  std::vector<int32_t> boundaries;       // [sequences + 1], cumulative lengths from 0.
  std::vector<int64_t> label_positions;  // [labels], ascending: the token whose output predicts the label.
  std::vector<int64_t> label_ids;        // [labels], the label of that sequence's next token.
  std::vector<uint64_t> token_keys;      // [tokens], dropout's keys, the same on whichever rank it runs.
  std::vector<int64_t> label_counts;     // [sequences]
  Slots slots;                           // [examples]

  // Empty unless prompts are shared. `positions` and `boundaries` then still describe the whole sequences,
  // which have more places than there are tokens.
  std::vector<int64_t> token_at_place;
  std::vector<int64_t> place_of_token;  // Its first.
};

PackedBatch pack(const Dataset& dataset, std::span<const int64_t> examples, std::span<const int64_t> slots,
                 uint64_t step_key);

struct TokenCounts {
  int64_t tokens = 0;
  int64_t labels = 0;
};

TokenCounts count_tokens(const Dataset& dataset, std::span<const int64_t> examples);

}  // namespace peftrun
