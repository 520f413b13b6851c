#include "ops/recurrent/gated_convolution.hpp"

#include <ATen/TensorOperators.h>

#include "kernels/api/gated_convolution.hpp"
#include "ops/autograd.hpp"

namespace peftrun {
namespace {

Differentiable gated_convolution_fast(const Tensor& x, const ConvolutionFilter& filter,
                                      const Tensor& boundaries) {
  const int64_t rows = x.size(0);
  const int64_t width = x.size(1) / 3;
  const auto inputs = [=, by_lag = filter.weight.t().flip(0).contiguous(), bias = filter.bias] {
    return kernels::GatedConvolutionInputs{.x = x.data_ptr(),
                                           .weight = by_lag.data_ptr<float>(),
                                           .bias = static_cast<const float*>(data_or_null(bias)),
                                           .boundaries = boundaries.data_ptr<int32_t>(),
                                           .sequences = boundaries.numel() - 1,
                                           .taps = by_lag.size(0)};
  };
  const Tensor y = x.new_empty({rows, width});
  kernels_for(x).run(kernels::GatedConvolve{kernel_type(x), inputs(), rows, width, y.data_ptr()});
  return {{y}, [=](const Tensors& grads) {
            const Tensor x_grad = x.new_empty(x.sizes());
            kernels_for(x).run(kernels::GatedConvolveBackward{kernel_type(x), inputs(), rows, width,
                                                              grads[0].data_ptr(), x_grad.data_ptr()});
            return Tensors{x_grad};
          }};
}

}  // namespace

Tensor gated_convolution(const Tensor& x, const ConvolutionFilter& filter, const Sequences& sequences,
                         const Compute& compute) {
  if (compute.reference) {
    const Tensors parts = x.to(at::kFloat).chunk(3, 1);
    return (parts[1] * causal_convolution(parts[0] * parts[2], filter, sequences, compute))
        .to(x.scalar_type());
  }
  return record({x}, [&](const Tensors& inputs) {
    return gated_convolution_fast(inputs[0], filter, sequences.device_boundaries);
  })[0];
}

}  // namespace peftrun
