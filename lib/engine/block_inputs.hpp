#pragma once

#include <deque>

#include "device/pending.hpp"
#include "ops/autograd.hpp"

namespace peftrun {

// The host memory that a pass's block inputs are offloaded to. Pinning is slow, so beside a GPU it is kept
// for the next pass, and replaced only by a larger one.
class OffloadArena {
 public:
  // [count] of the compute type. The pass before must have ended.
  Tensor take(int64_t count, const Compute& compute);

 private:
  Tensor pinned_;
};

// A micro-batch's inputs to each block, kept for recomputation, last in, first out. If offloaded, the hidden
// states go to host memory while their block computes, and come back while the block after it runs backward.
class BlockInputs {
 public:
  BlockInputs() = default;
  // Offloads to `on_host`, [blocks, tokens, residual width]. The first block's input may be narrower.
  explicit BlockInputs(Tensor on_host) : on_host_(std::move(on_host)) {}

  void push(const Tensors& inputs);
  Tensors pop();

 private:
  struct Entry {
    Tensor on_device;  // Undefined while it is only on the host.
    Tensors shared;
    Tensor on_host;
    Pending copy;
  };

  Tensor on_host_;
  std::deque<Entry> entries_;
};

}  // namespace peftrun
