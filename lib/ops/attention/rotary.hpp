#pragma once

#include "device/compute.hpp"

namespace peftrun {

// RoPE's cos and sin for a micro-batch's tokens. Both are float32, [tokens, pairs]; a head's first 2 * pairs
// features are rotated. They are undefined in a model without rotary positions.
struct RotaryTable {
  Tensor cos;
  Tensor sin;

  // positions: [tokens]; frequencies: float32, [pairs] or [tokens, pairs]. Both results are multiplied by
  // `amplitude`.
  static RotaryTable at_positions(const Tensor& positions, const Tensor& frequencies, double amplitude);
};

// Rotates the first `heads` heads of each row of x in place, and records no graph. `backward` rotates a
// gradient back.
void rotate(const Tensor& x, int64_t heads, int64_t head_size, const RotaryTable& table, bool backward);

// The same in plain, differentiable ops. x: [tokens, heads, head_size].
Tensor rotate_reference(const Tensor& x, const RotaryTable& table);

}  // namespace peftrun
