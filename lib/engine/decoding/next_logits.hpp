#pragma once

#include <span>

#include "engine/pass.hpp"

namespace peftrun {

// A sequence so far. Its cache is empty, or holds all its tokens but the last.
struct CachedSequence {
  std::span<const int32_t> ids;
  SequenceCache* cache = nullptr;
};

// The token that takes a sequence past longrope's short length changes the angles of all earlier ones, so the
// sequence is prefilled again.
bool changes_rope(const ModelSpec& spec, int64_t length);

// One pass, which brings the caches up to date. Returns the logits of each sequence's next token, before any
// soft cap: [sequences, vocabulary]. All ranks of the shard group must call it, also with no sequence.
Tensor next_logits(const PassContext& context, PeftModel& model, std::span<const CachedSequence> sequences);

}  // namespace peftrun
