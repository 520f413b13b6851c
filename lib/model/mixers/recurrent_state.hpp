#pragma once

#include "model/batch_context.hpp"
#include "model/block_parameters.hpp"

namespace peftrun {

// A tensor that a mixer keeps of each sequence between decoding steps. Outside generation, both methods
// return an undefined tensor.
class RecurrentState {
 public:
  explicit RecurrentState(BlockParameters& parameters) : key_(parameters.state()) {}

  // Float32 [sequences, ...sizes], zeros in a prefill. The caller updates it in place.
  Tensor of(const BatchContext& batch, at::IntArrayRef sizes) const;
  // Moves a window of each sequence's last `count` rows on over x, [places, channels]. Returns [sequences,
  // count, channels], oldest first, after zeros where a sequence is shorter.
  Tensor slide(const BatchContext& batch, const Tensor& x, int64_t count) const;

 private:
  Tensor load(const BatchContext& batch) const;
  Tensor store(const BatchContext& batch, Tensor stacked) const;

  StateKey key_;
};

}  // namespace peftrun
