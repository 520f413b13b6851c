#include "ops/scale_columns.hpp"

#include <ATen/ops/empty.h>

#include "core/error.hpp"
#include "core/units.hpp"
#include "kernels/api/scale_columns.hpp"
#include "ops/autograd.hpp"

namespace peftrun {

Tensor scale_columns(const Tensor& y, const Tensor& scale, bool keep_unscaled) {
  Tensor unscaled = keep_unscaled ? at::empty(y.sizes(), y.options()) : Tensor();
  kernels_for(y).run(kernels::ScaleColumns{.type = kernel_type(y),
                                           .y = y.data_ptr(),
                                           .stride = y.stride(0),
                                           .scale = scale.data_ptr<float>(),
                                           .rows = y.size(0),
                                           .width = y.size(1),
                                           .unscaled = data_or_null(unscaled)});
  return unscaled;
}

Tensor scale_columns_backward(const Tensor& y_grad, const Tensor& unscaled, const Tensor& scale,
                              const Tensor& unscaled_grad) {
  const int64_t rows = y_grad.size(0);
  const int64_t width = y_grad.size(1);
  ensure(rows <= 1 || y_grad.stride(0) == unscaled_grad.stride(0), "both gradients have one layout");
  const Tensor parts = at::empty({ceil_div(rows, kernels::kScaleGradRows), width}, scale.options());
  kernels_for(y_grad).run(kernels::ScaleColumnsBackward{.type = kernel_type(y_grad),
                                                        .y_grad = y_grad.data_ptr(),
                                                        .stride = y_grad.stride(0),
                                                        .unscaled = unscaled.data_ptr(),
                                                        .scale = scale.data_ptr<float>(),
                                                        .rows = rows,
                                                        .width = width,
                                                        .unscaled_grad = unscaled_grad.data_ptr(),
                                                        .scale_grad_parts = parts.data_ptr<float>()});
  return parts.sum(0);
}

Tensor scaled_by_columns(const Tensor& unscaled, const Tensor& scale) {
  return record({unscaled, scale}, [](const Tensors& inputs) {
    const Tensor y = inputs[0].clone();
    scale_columns(y, inputs[1], /*keep_unscaled=*/false);
    const Backward backward = [inputs](const Tensors& grads) {
      const Tensor unscaled_grad = at::empty(grads[0].sizes(), grads[0].options());
      return Tensors{unscaled_grad, scale_columns_backward(grads[0], inputs[0], inputs[1], unscaled_grad)};
    };
    return Differentiable{{y}, backward};
  })[0];
}

}  // namespace peftrun
