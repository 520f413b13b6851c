#include "ops/residual/streams.hpp"

#include <ATen/TensorOperators.h>

#include "kernels/api/streams.hpp"
#include "ops/autograd.hpp"

namespace peftrun {
namespace {

Differentiable mix_streams_fast(const Tensor& x, const Tensor& gates, int64_t streams) {
  const int64_t rows = x.size(0);
  const int64_t width = x.size(1) / streams;
  const Tensor y = x.new_empty({rows, width});
  kernels_for(x).run(kernels::MixStreams{kernel_type(x), x.data_ptr(), gates.data_ptr(), rows, streams, width,
                                         y.data_ptr()});
  return {{y}, [=](const Tensors& grads) {
            const Tensor x_grad = x.new_empty(x.sizes());
            const Tensor gates_grad = x.new_empty(x.sizes());
            kernels_for(x).run(kernels::MixStreamsBackward{kernel_type(x), grads[0].data_ptr(), x.data_ptr(),
                                                           gates.data_ptr(), rows, streams, width,
                                                           x_grad.data_ptr(), gates_grad.data_ptr()});
            return Tensors{x_grad, gates_grad};
          }};
}

Differentiable add_to_streams_fast(const Tensor& x, const Tensor& update, const Tensor& weights) {
  const int64_t rows = x.size(0);
  const int64_t streams = weights.size(1);
  const int64_t width = update.size(1);
  const Tensor y = x.new_empty(x.sizes());
  kernels_for(x).run(kernels::AddToStreams{kernel_type(x), x.data_ptr(), update.data_ptr(),
                                           weights.data_ptr<float>(), rows, streams, width, y.data_ptr()});
  return {{y}, [=](const Tensors& grads) {
            const Tensor update_grad = update.new_empty(update.sizes());
            const Tensor weights_grad = weights.new_empty(weights.sizes());
            kernels_for(update).run(kernels::AddToStreamsBackward{
                kernel_type(update), grads[0].data_ptr(), update.data_ptr(), weights.data_ptr<float>(), rows,
                streams, width, update_grad.data_ptr(), weights_grad.data_ptr<float>()});
            return Tensors{grads[0], update_grad, weights_grad};
          }};
}

}  // namespace

Tensor mix_streams(const Tensor& x, const Tensor& gates, int64_t streams, const Compute& compute) {
  if (compute.reference)
    return (gates.to(at::kFloat).sigmoid() * x).unflatten(1, {streams, -1}).mean(1).to(x.scalar_type());
  return record({x, gates}, [&](const Tensors& in) { return mix_streams_fast(in[0], in[1], streams); })[0];
}

Tensor add_to_streams(const Tensor& x, const Tensor& update, const Tensor& weights, const Compute& compute) {
  if (compute.reference)
    return (x + (weights.unsqueeze(2) * update.unsqueeze(1)).flatten(1)).to(x.scalar_type());
  return record({x, update, weights},
                [](const Tensors& in) { return add_to_streams_fast(in[0], in[1], in[2]); })[0];
}

}  // namespace peftrun
