#pragma once

#include <deque>

#include "device/compute.hpp"
#include "device/pending.hpp"

namespace peftrun {

// The host memory that a sweep's block inputs are offloaded to. Pinning is slow, so beside a GPU it is kept
// for the next sweep, and replaced only by a larger one.
class OffloadArena {
 public:
  // [count] of the compute type. The sweep before must have ended.
  Tensor take(int64_t count, const Compute& compute);

 private:
  Tensor pinned_;
};

// A micro-batch's input to each block, kept for recomputation, last in, first out. If offloaded, each goes to
// host memory while its block computes, and comes back while the block after it runs backward.
class BlockInputs {
 public:
  BlockInputs() = default;
  // Offloads to `on_host`, [blocks, tokens, hidden].
  explicit BlockInputs(Tensor on_host) : on_host_(std::move(on_host)) {}

  void push(const Tensor& input);
  Tensor pop();

 private:
  struct Entry {
    Tensor on_device;  // Undefined while it is only on the host.
    Pending copy;
  };

  Tensor on_host_;
  std::deque<Entry> entries_;
};

}  // namespace peftrun
