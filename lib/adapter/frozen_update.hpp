#pragma once

#include "adapter/kinds.hpp"

// Matmuls with W' = row_scale (W + b a), which stays in factors: forming it would take a float32 copy of W,
// and in 16 bits would round a small update away.
namespace peftrun {

// Turns y from x Wᵀ into x W'ᵀ, in place.  x: [rows, in], y: [rows, out].
void apply_to_output(const RowUpdate& update, const Tensor& x, const Tensor& y);

// Turns `grad` from the gradient of x W'ᵀ into that of x Wᵀ, in place, and adds to `x_grad` what reaches x
// through b a. Without a row_scale, `grad` is only read.
void apply_to_gradient(const RowUpdate& update, const Tensor& grad, const Tensor& x_grad);

// x W'ᵀ in x's type, or x Wᵀ if `update` is null.
Tensor updated_matmul(const Tensor& x, const Tensor& weight, const RowUpdate* update);

}  // namespace peftrun
