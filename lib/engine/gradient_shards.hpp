#pragma once

#include <array>
#include <vector>

#include "adapter/parameter_block.hpp"
#include "comm/collectives.hpp"

namespace peftrun {

// This rank's 1/N of the step's gradient. A block's whole gradient exists only during that block's backward
// pass, in one of two buffers, while the other is being reduced. The last block is the embedding's and
// lm_head's, and has a buffer of its own: it stays open from the head to the embedding. A lone rank needs no
// buffers, and adds its gradients up in place.
class GradientShards {
 public:
  // The blocks and the group must outlive it. From here on a parameter's grad() is its place in its block's
  // buffer, which may be written only between begin_block() and end_block().
  GradientShards(const std::vector<ParameterBlock>& blocks, Collectives& group);

  // Around a block's backward pass. All ranks must call both, with or without examples.
  void begin_block(int layer);
  void end_block(int layer);

  // Every block's part, end to end, once the reductions in flight are done.
  const Tensor& finish();
  void clear() { shards_.zero_(); }

  // A block's part of any tensor that is laid out like finish()'s.
  Tensor part(const Tensor& shards, size_t layer) const {
    return shards.slice(0, starts_[layer], starts_[layer + 1]);
  }
  int64_t size() const { return starts_.back(); }

 private:
  struct Buffer {
    Tensor whole;
    Tensor reduced;
    Tensor destination;  // Defined while a reduction is in flight.
    Pending reduction;

    void collect();
  };

  bool reduces() const { return group_.size() > 1; }
  Buffer& buffer_of(size_t layer) { return buffers_.at(layer + 1 == blocks_.size() ? 2 : layer % 2); }

  const std::vector<ParameterBlock>& blocks_;
  Collectives& group_;
  std::vector<int64_t> starts_{0};
  Tensor shards_;
  std::array<Buffer, 3> buffers_;
};

}  // namespace peftrun
