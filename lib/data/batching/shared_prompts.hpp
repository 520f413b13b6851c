#pragma once

#include "data/batching/packing.hpp"

namespace peftrun {

// Drops from a sequence the opening tokens that the one before has too, up to the first whose output it
// scores itself. Their hidden states would be the same. `groups` is by slot, and says which sequences have
// one prompt. If it is empty, the sequences are pairs.
void share_prompts(PackedBatch& batch, std::span<const int64_t> groups = {});

// As assign_to_ranks(), but it keeps a group's examples together while they fit in a micro-batch and leave
// the ranks even. They must be adjacent.
std::vector<MicroBatches> assign_groups_to_ranks(const Dataset& dataset, std::span<const int64_t> examples,
                                                 std::span<const int64_t> groups, int ranks,
                                                 int64_t micro_batch_tokens, int64_t attention_span);

// How many tokens share_prompts() drops from an example: 0 unless it is a pair.
int64_t shared_tokens(const Example& example);

}  // namespace peftrun
