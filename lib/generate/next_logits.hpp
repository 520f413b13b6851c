#pragma once

#include <span>

#include "generate/key_value_cache.hpp"
#include "train/sweep.hpp"

namespace peftrun {

// A sequence so far. Its cache is empty, or holds all its tokens but the last.
struct CachedSequence {
  std::span<const int32_t> ids;
  KeyValueCache* cache = nullptr;
};

// One pass through the units, which brings the caches up to date. Returns the logits of each sequence's next
// token: float32 [sequences, vocabulary], on the host. All ranks of the shard group must call it, also with
// no sequence. The context's adapters must be frozen ones, since the tables are read as they are sharded.
Tensor next_logits(const SweepContext& context, std::span<const CachedSequence> sequences);

}  // namespace peftrun
