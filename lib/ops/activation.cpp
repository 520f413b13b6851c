#include "ops/activation.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/silu.h>

#include <cmath>

#include "kernels/api/activation.hpp"
#include "ops/autograd.hpp"

namespace peftrun {
namespace {

Tensor activate_reference(const Tensor& x, Activation activation, bool gated) {
  const Tensors parts = x.to(at::kFloat).chunk(gated ? 2 : 1, 1);
  const Tensor value = activation == Activation::kReluSquared ? parts[0].relu().square()
                       : activation == Activation::kSilu
                           ? at::silu(parts[0])
                           : at::gelu(parts[0], activation == Activation::kGelu ? "none" : "tanh");
  return (gated ? value * parts[1] : value).to(x.scalar_type());
}

Differentiable activate_fast(const Tensor& x, Activation activation, bool gated) {
  const int64_t rows = x.size(0);
  const int64_t width = x.size(1) / (gated ? 2 : 1);
  const Tensor y = at::empty({rows, width}, x.options());
  kernels_for(y).run(kernels::Activate{.type = kernel_type(y),
                                       .activation = activation,
                                       .gated = gated,
                                       .x = x.data_ptr(),
                                       .rows = rows,
                                       .width = width,
                                       .y = y.data_ptr()});
  return {{y}, [=](const Tensors& grads) {
            const Tensor grad = at::empty(x.sizes(), x.options());
            kernels_for(grad).run(kernels::ActivateBackward{.type = kernel_type(grad),
                                                            .activation = activation,
                                                            .gated = gated,
                                                            .y_grad = grads[0].data_ptr(),
                                                            .x = x.data_ptr(),
                                                            .rows = rows,
                                                            .width = width,
                                                            .x_grad = grad.data_ptr()});
            return Tensors{grad};
          }};
}

Tensor xielu_reference(const Tensor& x, const Tensor& coefficients) {
  const Tensor wide = x.to(at::kFloat);
  const Tensor below = (wide.minimum(coefficients[3]).expm1() - wide) * coefficients[1];
  return ((wide.square() * coefficients[0]).where(wide > 0, below) + wide * coefficients[2])
      .to(x.scalar_type());
}

Differentiable xielu_fast(const Tensor& x, const Tensor& coefficients) {
  const auto fields = [coefficients] {
    return static_cast<const kernels::XieluCoefficients*>(coefficients.data_ptr());
  };
  const Tensor y = at::empty(x.sizes(), x.options());
  kernels_for(y).run(
      kernels::Xielu{kernel_type(y), fields(), x.data_ptr(), x.size(0), x.size(1), y.data_ptr()});
  return {
      {y}, [=](const Tensors& grads) {
        const Tensor grad = at::empty(x.sizes(), x.options());
        kernels_for(grad).run(kernels::XieluBackward{kernel_type(grad), fields(), grads[0].data_ptr(),
                                                     x.data_ptr(), x.size(0), x.size(1), grad.data_ptr()});
        return Tensors{grad};
      }};
}

Tensor clamped_swiglu_reference(const Tensor& x, SwigluClamp clamp) {
  const Tensors parts = x.to(at::kFloat).unflatten(1, {-1, 2}).unbind(2);
  const Tensor gate = parts[0].clamp_max(clamp.limit);
  return ((parts[1].clamp(-clamp.limit, clamp.limit) + 1) * gate * (gate * clamp.alpha).sigmoid())
      .to(x.scalar_type());
}

Differentiable clamped_swiglu_fast(const Tensor& x, SwigluClamp clamp) {
  const int64_t rows = x.size(0);
  const int64_t width = x.size(1) / 2;
  const Tensor y = at::empty({rows, width}, x.options());
  kernels_for(y).run(kernels::ClampedSwiglu{kernel_type(y), clamp, x.data_ptr(), rows, width, y.data_ptr()});
  return {{y}, [=](const Tensors& grads) {
            const Tensor grad = at::empty(x.sizes(), x.options());
            kernels_for(grad).run(kernels::ClampedSwigluBackward{
                kernel_type(grad), clamp, grads[0].data_ptr(), x.data_ptr(), rows, width, grad.data_ptr()});
            return Tensors{grad};
          }};
}

}  // namespace

Tensor activate(const Tensor& x, Activation activation, bool gated, const Compute& compute) {
  if (compute.reference) return activate_reference(x, activation, gated);
  return record({x}, [&](const Tensors& inputs) { return activate_fast(inputs[0], activation, gated); })[0];
}

Tensor xielu(const Tensor& x, const Tensor& coefficients, const Compute& compute) {
  if (compute.reference) return xielu_reference(x, coefficients);
  return record({x}, [&](const Tensors& inputs) { return xielu_fast(inputs[0], coefficients); })[0];
}

Tensor limit_swiglu_inputs(const Tensor& x, double limit) {
  // Where SiLU is positive it rises, so one gate reaches the limit, which these steps converge to.
  constexpr int kSteps = 60;
  double most_gate = limit;
  for (int step = 0; step < kSteps; ++step) most_gate = limit * (1 + std::exp(-most_gate));
  const Tensors parts = x.chunk(2, 1);
  return at::cat({parts[0].clamp_max(most_gate), parts[1].clamp(-limit, limit)}, 1);
}

Tensor clamped_swiglu(const Tensor& x, SwigluClamp clamp, const Compute& compute) {
  if (compute.reference) return clamped_swiglu_reference(x, clamp);
  return record({x}, [&](const Tensors& inputs) { return clamped_swiglu_fast(inputs[0], clamp); })[0];
}

}  // namespace peftrun
