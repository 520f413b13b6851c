#pragma once

#include <cstdint>

#include "kernels/api/backend.hpp"

namespace peftrun::kernels {

// RoPE: rotates the first `heads` heads of each row in place. With a = head[i] and b = head[i + pairs], for i
// < pairs: a' = a cos - b sin and b' = b cos + a sin. `backward` negates sin, which gives the gradient.
struct Rotary {
  Type type;
  void* x;  // [rows, stride]
  int64_t stride;
  const float* cos;  // [rows, pairs]
  const float* sin;  // [rows, pairs]
  int64_t rows;
  int64_t heads;
  int64_t head_size;
  int64_t pairs;  // At most head_size / 2.
  bool backward;
};

}  // namespace peftrun::kernels
