#pragma once

#include <cstdint>

#include "kernels/api/backend.hpp"

// The gated delta rule (Yang, Kautz and Hatamizadeh, 2025). Each value head of each sequence has a state S,
// [key_size, value_size]. With q and k scaled to unit length, and q also by key_size^-1/2, a token does:
//
//   S = exp(log_decay) S;   delta = v - k S;   S = S + beta kᵀ delta;   output = q S.
//
// The kernels take a chunk of tokens at once, so that the work is matmuls. Let S enter the chunk, D[i, j] be
// the decay from token j to token i, or 0 for i < j, a[i] that from S to token i, and e[j] that from token j
// to the chunk's end. With `*` for products by element or by row, and W[i, j] = D[i, j] beta[j]:
//
//   solver = (I + the part below the diagonal of W * K Kᵀ)^-1       attention = W * Q Kᵀ
//   Delta = solver (V - a * K S)      Output = a * Q S + attention Delta
//   the next S = a[last] S + (e * beta * K)ᵀ Delta
//
// Decays are running products: differences of summed logarithms lose digits where the decay is strong.
namespace peftrun::kernels {

constexpr int64_t kDeltaChunk = 64;
constexpr float kUnitLengthEpsilon = 1e-6F;  // Added to a squared length.

// None is zero. Consecutive value heads share a key head, which has both q and k.
struct DeltaShape {
  int64_t key_heads = 0;
  int64_t value_heads = 0;  // A multiple of key_heads.
  int64_t key_size = 0;
  int64_t value_size = 0;

  constexpr int64_t group() const { return value_heads / key_heads; }
  constexpr int64_t key_width() const { return key_heads * key_size; }
  constexpr int64_t value_width() const { return value_heads * value_size; }
  constexpr int64_t qkv_width() const { return 2 * key_width() + value_width(); }
  constexpr int64_t state_size() const { return key_size * value_size; }

  // Floats for each token, of the calls' scratch memory.
  constexpr int64_t scratch() const { return value_heads * (2 * kDeltaChunk + 4); }
  constexpr int64_t backward_scratch() const {
    return scratch() + 2 * (key_width() + value_width()) +
           (value_heads * state_size() + kDeltaChunk - 1) / kDeltaChunk;
  }
};

struct DeltaInputs {
  Type type;
  const void* qkv;            // [tokens, qkv_width]: all heads' q, then k, then v.
  const float* log_decay;     // [tokens, value_heads], at most 0.
  const float* beta;          // [tokens, value_heads]
  const int32_t* boundaries;  // [sequences + 1], from 0 to `tokens`.
  int64_t sequences;
  int64_t tokens;
  DeltaShape shape;

  // Where, in `chunk_states`, a head's state lies after the chunk that starts at `first_token`.
  constexpr int64_t state_after(int64_t first_token, int64_t head) const {
    return (first_token / kDeltaChunk * shape.value_heads + head) * shape.state_size();
  }
};

struct DeltaRule {
  DeltaInputs in;
  void* output;  // [tokens, value_width]
  // [tokens / kDeltaChunk, value_heads, state_size]. Gets the state after each chunk but a sequence's last.
  float* chunk_states;
  // [sequences, value_heads, state_size]: the first states, which become the last. If null, they start at
  // zero.
  float* states;
  float* scratch;  // [tokens * shape.scratch()]. The CPU needs none.
};

// Of a call without `states`.
struct DeltaRuleBackward {
  DeltaInputs in;
  const void* output_grad;
  const float* chunk_states;
  void* qkv_grad;
  float* log_decay_grad;
  float* beta_grad;
  float* scratch;  // [tokens * shape.backward_scratch()]. The CPU needs none.
};

}  // namespace peftrun::kernels
