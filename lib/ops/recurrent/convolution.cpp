#include "ops/recurrent/convolution.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/silu.h>

#include "ops/autograd.hpp"

namespace peftrun {
namespace {

Tensor convolution_reference(const Tensor& x, const ConvolutionFilter& filter, const Sequences& sequences) {
  const int64_t taps = filter.weight.size(1);
  Tensors outputs;
  for (size_t i = 0; i + 1 < sequences.boundaries.size(); ++i) {
    const Tensor rows = x.slice(0, sequences.boundaries[i], sequences.boundaries[i + 1]).to(at::kFloat);
    const Tensor windows = at::constant_pad_nd(rows, {0, 0, taps - 1, 0}).unfold(0, taps, 1);
    outputs.push_back(convolve_windows(windows.mT(), filter));
  }
  return at::cat(outputs).to(x.scalar_type());
}

Differentiable convolution_fast(const Tensor& x, const ConvolutionFilter& filter, const Tensor& boundaries) {
  const int64_t rows = x.size(0);
  const int64_t width = x.size(1);
  const Tensor by_tap = x.new_zeros({kConvolutionTaps, width}, at::kFloat);
  by_tap.slice(0, -filter.weight.size(1)).copy_(filter.weight.t());
  const Tensor y = at::empty(x.sizes(), x.options());
  kernels_for(x).run(kernels::Convolve{.type = kernel_type(x),
                                       .x = x.data_ptr(),
                                       .weight = by_tap.data_ptr<float>(),
                                       .boundaries = boundaries.data_ptr<int32_t>(),
                                       .sequences = boundaries.numel() - 1,
                                       .rows = rows,
                                       .width = width,
                                       .y = y.data_ptr(),
                                       .bias = static_cast<const float*>(data_or_null(filter.bias)),
                                       .activates = filter.activates});
  return {
      {y}, [=, bias = filter.bias, activates = filter.activates](const Tensors& grads) {
        const Tensor x_grad = at::empty(x.sizes(), x.options());
        kernels_for(x).run(kernels::ConvolveBackward{.type = kernel_type(x),
                                                     .y_grad = grads[0].data_ptr(),
                                                     .x = x.data_ptr(),
                                                     .weight = by_tap.data_ptr<float>(),
                                                     .boundaries = boundaries.data_ptr<int32_t>(),
                                                     .sequences = boundaries.numel() - 1,
                                                     .rows = rows,
                                                     .width = width,
                                                     .x_grad = x_grad.data_ptr(),
                                                     .bias = static_cast<const float*>(data_or_null(bias)),
                                                     .activates = activates});
        return Tensors{x_grad};
      }};
}

}  // namespace

Tensor causal_convolution(const Tensor& x, const ConvolutionFilter& filter, const Sequences& sequences,
                          const Compute& compute) {
  if (compute.reference) return convolution_reference(x, filter, sequences);
  return record({x}, [&](const Tensors& inputs) {
    return convolution_fast(inputs[0], filter, sequences.device_boundaries);
  })[0];
}

Tensor convolve_windows(const Tensor& windows, const ConvolutionFilter& filter) {
  Tensor sums = (windows.to(at::kFloat) * filter.weight.t()).sum(1);
  if (filter.bias.defined()) sums = sums + filter.bias;
  return (filter.activates ? at::silu(sums) : sums).to(windows.scalar_type());
}

}  // namespace peftrun
