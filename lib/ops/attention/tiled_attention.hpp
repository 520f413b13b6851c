#pragma once

#include "ops/attention/attention_kernels.hpp"

namespace peftrun {

constexpr int64_t kTileQueries = 512;

// Attention for what LibTorch's GPU kernels lack: soft caps, and windows. It takes a tile of queries at a
// time against the keys that they see, and computes the scores again in the backward pass, so memory is
// linear in the length.
Attended attend_in_tiles(const Qkv& inputs, const Sequences& sequences, const AttentionRule& rule);

}  // namespace peftrun
