#pragma once

#include "device/compute.hpp"

// y = unscaled * scale for each column, as the two halves of a larger autograd node. In plain ops it is that
// one multiplication.
namespace peftrun {

// Scales y, [tokens, width] or some columns of a wider matrix, in place by the float32 scale, [width].
// Returns the values from before if `keep_unscaled`.
Tensor scale_columns(const Tensor& y, const Tensor& scale, bool keep_unscaled);

// Fills unscaled_grad, whose strides are y_grad's. Returns the scale's gradient in float32.
Tensor scale_columns_backward(const Tensor& y_grad, const Tensor& unscaled, const Tensor& scale,
                              const Tensor& unscaled_grad);

// The two as an autograd node of their own, not in place.
Tensor scaled_by_columns(const Tensor& unscaled, const Tensor& scale);

}  // namespace peftrun
