#pragma once

#include "device/compute.hpp"

namespace peftrun {

// One module's dropout on one micro-batch. The mask follows from the keys, so it is drawn again, never
// stored.
struct Dropout {
  Tensor token_keys;  // [tokens], int64 holding unsigned keys.
  uint64_t module_key = 0;
  float probability = 0;

  bool is_active() const { return probability > 0 && token_keys.defined(); }

  // These two record no graph. x and total: [tokens, width], contiguous.
  Tensor apply(const Tensor& x) const;
  void add_to(const Tensor& total, const Tensor& x) const;

  // The same mask in plain, differentiable ops.
  Tensor reference(const Tensor& x) const;
};

// x + noise that is uniform in ±bounds, and follows from the keys as a mask does. x: [tokens, width], bounds:
// float32 [tokens].
Tensor add_uniform_noise(const Tensor& x, const Tensor& token_keys, const Tensor& bounds);

}  // namespace peftrun
