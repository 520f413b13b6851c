#pragma once

#include "data/batching/packing.hpp"

namespace peftrun {

// Drops from each pair's rejected side the opening tokens that the chosen side has too, up to the first whose
// output either side scores. Their hidden states would be the same. Every sequence must belong to a pair.
void share_prompts(PackedBatch& batch);

// How many tokens that drops from an example: 0 unless it is a pair.
int64_t shared_tokens(const Example& example);

}  // namespace peftrun
