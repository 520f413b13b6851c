#pragma once

#include <cstdint>

#include "kernels/api/backend.hpp"

// Mamba-2's scan, the state-space duality (SSD) of Dao and Gu, 2024. Each head of each sequence has a state
// S, [state_size, head_size], and a token does:
//
//   S = exp(step rate) S + step bᵀ x;   output = c S + skip x.
//
// The kernels take a chunk of tokens at once, so that the work is matmuls. Let S enter the chunk, L[i, j] be
// the decay from token j to token i, or 0 for i < j, a[i] that from S to token i, and e[j] that from token j
// to the chunk's end. With `*` for products by element or by row:
//
//   Output = a * C S + (L * C Bᵀ) (step * X) + skip X      the next S = a[last] S + Bᵀ (e * step * X)
//
// Decays are running products, as in the gated delta rule.
namespace peftrun::kernels {

constexpr int64_t kSsdChunk = 64;
constexpr int64_t kSsdBatchHeads = 4;

// Heads of one group that are computed together, and so share C Bᵀ and its gradient.
struct HeadBatch {
  int64_t group;
  int64_t first;
  int64_t end;
};

// None is zero. Consecutive heads form a group, which has one b and one c.
struct SsdShape {
  int64_t heads = 0;
  int64_t groups = 0;  // Divides heads.
  int64_t head_size = 0;
  int64_t state_size = 0;

  constexpr int64_t x_width() const { return heads * head_size; }
  constexpr int64_t b_width() const { return groups * state_size; }
  constexpr int64_t xbc_width() const { return x_width() + 2 * b_width(); }
  constexpr int64_t head_state() const { return state_size * head_size; }

  constexpr int64_t group_batches() const { return (heads / groups + kSsdBatchHeads - 1) / kSsdBatchHeads; }
  constexpr int64_t batches() const { return groups * group_batches(); }
  constexpr HeadBatch batch(int64_t number) const {
    const int64_t group = number / group_batches();
    const int64_t first = group * (heads / groups) + number % group_batches() * kSsdBatchHeads;
    const int64_t end = (group + 1) * (heads / groups);
    return {group, first, first + kSsdBatchHeads < end ? first + kSsdBatchHeads : end};
  }

  // Floats for each token, of the backward pass's scratch memory: each batch's part of b's gradient and of
  // c's, and on a GPU also the chunk states' gradients.
  constexpr int64_t grad_parts() const { return batches() * 2 * state_size; }
  constexpr int64_t backward_scratch(bool on_cpu) const {
    return grad_parts() + (on_cpu ? 0 : (heads * head_state() + kSsdChunk - 1) / kSsdChunk);
  }
};

struct SsdInputs {
  Type type;
  const void* xbc;            // [tokens, xbc_width]: all heads' x, then all groups' b, then their c.
  const float* step;          // [tokens, heads], at least 0.
  const float* rate;          // [heads], at most 0: the paper's A.
  const float* skip;          // [heads]: its D.
  const int32_t* boundaries;  // [sequences + 1], from 0 to `tokens`.
  int64_t sequences;
  int64_t tokens;
  SsdShape shape;

  // Where, in `chunk_states`, a head's state lies after the chunk that starts at `first_token`.
  constexpr int64_t state_after(int64_t first_token, int64_t head) const {
    return (first_token / kSsdChunk * shape.heads + head) * shape.head_state();
  }
};

struct SsdScan {
  SsdInputs in;
  void* output;  // [tokens, x_width]
  // [tokens / kSsdChunk, heads, head_state]. Gets the state after each chunk but a sequence's last. On the
  // CPU it may be null.
  float* chunk_states;
  // [sequences, heads, head_state]: the first states, which become the last. If null, they start at zero.
  float* states;
};

// Of a call without `states`. The rate and the skip are frozen.
struct SsdScanBackward {
  SsdInputs in;
  const void* output_grad;
  const float* chunk_states;
  void* xbc_grad;
  float* step_grad;
  float* scratch;  // [tokens * shape.backward_scratch()]
};

}  // namespace peftrun::kernels
