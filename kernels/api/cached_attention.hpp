#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/api/backend.hpp"

// Attention in generation, over the keys and values that each sequence has cached.
namespace peftrun::kernels {

constexpr int64_t kPageTokens = 64;
constexpr int64_t kLargestCachedHead = 1024;

// One block's caches. They lie in pages, so they grow without being copied. A sequence's pages form a ring,
// in which a sliding window overwrites the tokens that it has passed.
struct KeyValuePages {
  void* const* table;  // [sequences, pages], each aligned to 16 bytes. A page with no token is not read.
  int64_t pages;       // Above 0.
  int64_t offset;      // Where in a page this block has [kv_heads, 2, kPageTokens, head_size]: keys, values.
  int64_t sequences;
  int64_t kv_heads;
  int64_t head_size;             // At most kLargestCachedHead.
  bool keys_are_values = false;  // Then the pages hold only the keys, and no token's `values` are read.

  template <class T>
  constexpr T* key(int64_t sequence, int64_t head, int64_t position) const {
    return static_cast<T*>(table[sequence * pages + position / kPageTokens % pages]) + offset +
           head * key_to_value() + (head * kPageTokens + position % kPageTokens) * head_size;
  }
  constexpr int64_t key_to_value() const { return keys_are_values ? 0 : kPageTokens * head_size; }
  constexpr int64_t room() const { return pages * kPageTokens; }
};

// A row for each token, with its heads side by side.
struct Heads {
  const void* data;
  int64_t stride;
};

// Tokens on their way into the caches. Their keys are first rotated, as by Rotary, and rounded.
struct NewTokens {
  Heads keys;
  Heads values;
  const float* cos;  // [tokens, pairs]
  const float* sin;
  int64_t pairs;  // At most head_size / 2.
};

// Stores whole sequences from position 0, or of each as many last tokens as there is room for.
struct FillCaches {
  Type type;
  KeyValuePages cache;
  NewTokens tokens;
  const int32_t* boundaries;  // [sequences + 1], from 0.

  // The position that ends up in a slot of the ring, which is below room() and `length`.
  constexpr int64_t position_in(int64_t slot, int64_t length) const {
    return slot + (length - 1 - slot) / cache.room() * cache.room();
  }
};

// Stores one new token of each sequence, and attends from it. Its queries are rotated and rounded like its
// keys. A score is scale * q k, or with a cap c above 0, c tanh(that / c). A sequence's result does not
// depend on the others.
struct AttendCached {
  Type type;
  KeyValuePages cache;
  NewTokens tokens;          // If the keys' data is null, an earlier call has stored them and the values.
  const int64_t* positions;  // [sequences], below `longest`.
  int64_t longest;
  Heads queries;
  int64_t group;  // So many consecutive queries share a key. Above 0.
  float scale;
  float cap;
  int64_t window;      // A query sees at most so many keys, its own included. From 1 to room().
  const float* sinks;  // [heads()], or null: a further score, not capped, that joins only the denominator.
  void* output;        // [sequences, heads(), head_size]
  float* scratch;      // [scratch_floats()]. The CPU needs none.
  bool is_chunked;     // The window does not slide, but starts anew at each multiple of its length.

  constexpr int64_t heads() const { return cache.kv_heads * group; }
  constexpr int64_t first_seen(int64_t position) const {
    return is_chunked ? position / window * window : std::max<int64_t>(0, position + 1 - window);
  }
  // No query's keys lie in more pages than this.
  constexpr int64_t most_pages() const {
    return (std::min(longest, window + kPageTokens - 1) + kPageTokens - 1) / kPageTokens;
  }
  constexpr int64_t scratch_floats() const {
    return cache.sequences * heads() * most_pages() * (cache.head_size + 2);
  }
};

}  // namespace peftrun::kernels
