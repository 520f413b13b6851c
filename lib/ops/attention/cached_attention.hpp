#pragma once

#include <memory>
#include <vector>

#include "ops/attention/attention.hpp"

// Attention in generation. kernels/api/cached_attention.hpp describes the pages. Nothing records a graph.
namespace peftrun {

// The pages of a micro-batch's sequences, for all the blocks that share them.
struct PageTable {
  std::vector<const std::vector<Tensor>*> pages;  // By sequence. A page is flat, and of the compute type.
  std::vector<int64_t> lengths;                   // With the micro-batch's tokens.
  Tensor addresses;  // Int64 [sequences, the most pages that any has], on the device.

  void upload_addresses(at::Device device);
};

// Where one block's keys and values lie.
struct BlockPages {
  std::shared_ptr<const PageTable> table;
  int64_t offset = 0;  // In each page.
};

// Each is [tokens, its heads * head_size], and may be some columns of a wider matrix.
struct QkvColumns {
  Tensor queries;
  Tensor keys;
  Tensor values;

  // If so, only the keys are cached, and they serve as the values too.
  bool has_only_keys() const { return keys.defined() && !values.defined(); }
};

// Caches the rotated keys and the values of whole sequences.
void fill_caches(const QkvColumns& tokens, const AttentionShape& shape, const Sequences& sequences,
                 const RotaryTable& rotary, const BlockPages& cache, const Compute& compute);

// Caches one more token of each sequence, and attends from it. Its keys and values are undefined if they are
// in the cache already. Returns [sequences, heads * head_size].
Tensor attend_cached(const QkvColumns& tokens, const AttentionShape& shape, const AttentionRule& rule,
                     const Tensor& positions, const RotaryTable& rotary, const BlockPages& cache,
                     const Compute& compute);

}  // namespace peftrun
