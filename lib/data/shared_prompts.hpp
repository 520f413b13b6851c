#pragma once

#include "data/packing.hpp"

namespace peftrun {

// Drops from each pair's rejected side the opening tokens that the chosen side has too, up to the first whose
// output either side scores. Their hidden states would be the same. Every sequence must belong to a pair.
void share_prompts(PackedBatch& batch);

}  // namespace peftrun
