#pragma once

#include <cstdint>

#include "formats/lazy_tensor.hpp"

namespace peftrun {

// Rounds float32 `values` up or down to `dtype`, with the odds that make the mean exact. Rounding to the
// nearest would undo any update below half a step, since the base's weights lie on the steps. Such a value
// stays as it is. A draw depends only on `key` and the element's place, which starts at `first_element`,
// a multiple of 4.
Tensor round_stochastically(const Tensor& values, at::ScalarType dtype, uint64_t key, int64_t first_element);

// What rounding did to an update, as sums over the tensors that changed.
struct Rounding {
  double squared_update = 0;
  double squared_error = 0;
  double error_along_update = 0;  // Their dot product.

  // Both are float32.
  static Rounding measure(const Tensor& update, const Tensor& error);
  void operator+=(const Rounding& other);

  // The stored update's projection on the exact one, as a share of that.
  double kept() const;
  // The norm of the rest of the error, as a share of the update's.
  double noise() const;
};

}  // namespace peftrun
