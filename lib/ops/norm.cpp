#include "ops/norm.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/empty.h>

#include "kernels/api/norm.hpp"
#include "ops/autograd.hpp"
#include "ops/scale_columns.hpp"

namespace peftrun {
namespace {

// The normalized values in float32, before the norm's weight and bias.
Tensor standardize_reference(const Tensor& sum, const NormLayer& layer) {
  Tensor wide = sum.to(at::kFloat).reshape({-1, sum.size(1) / layer.groups});
  if (layer.subtracts_mean) wide = wide - wide.mean(1, /*keepdim=*/true);
  return (wide * (wide.square().mean(1, /*keepdim=*/true) + layer.epsilon).rsqrt()).view(sum.sizes());
}

// What the kernel applies after normalizing.
struct Affine {
  std::function<Tensor()> load_weight;  // Called again in the backward pass.
  float weight_offset = 0;
  Tensor bias;
};

Differentiable norm_fast(const Tensors& addends, const NormLayer& layer, const Affine& affine) {
  const Tensor& x = addends[0];
  const size_t count = addends.size();
  const int64_t groups = layer.groups;
  const int64_t rows = x.size(0) * groups;
  const int64_t width = x.size(1) / groups;
  const Tensor weight = affine.load_weight();
  const Tensor sum = count == 2 ? at::empty(x.sizes(), x.options()) : x;
  const Tensor normed = at::empty(x.sizes(), x.options());
  const Tensor inverse_rms = at::empty({rows}, x.options().dtype(at::kFloat));
  const Tensor mean = layer.subtracts_mean ? at::empty({rows}, inverse_rms.options()) : Tensor();
  kernels_for(x).run(kernels::Norm{.type = kernel_type(x),
                                   .x = x.data_ptr(),
                                   .residual = count == 2 ? addends[1].data_ptr() : nullptr,
                                   .weight = weight.data_ptr(),
                                   .bias = data_or_null(affine.bias),
                                   .weight_offset = affine.weight_offset,
                                   .epsilon = layer.epsilon,
                                   .rows = rows,
                                   .width = width,
                                   .sum = sum.data_ptr(),
                                   .y = normed.data_ptr(),
                                   .inverse_rms = inverse_rms.data_ptr<float>(),
                                   .mean = static_cast<float*>(data_or_null(mean)),
                                   .groups = groups});

  Backward backward = [=, load_weight = affine.load_weight,
                       offset = affine.weight_offset](const Tensors& grads) {
    if (!grads[1].defined()) return Tensors(count, grads[0]);
    const Tensor weight_again = load_weight();
    const Tensor x_grad = at::empty(sum.sizes(), sum.options());
    kernels_for(sum).run(kernels::NormBackward{.type = kernel_type(sum),
                                               .y_grad = grads[1].data_ptr(),
                                               .sum_grad = data_or_null(grads[0]),
                                               .sum = sum.data_ptr(),
                                               .weight = weight_again.data_ptr(),
                                               .weight_offset = offset,
                                               .inverse_rms = inverse_rms.data_ptr<float>(),
                                               .mean = static_cast<float*>(data_or_null(mean)),
                                               .rows = rows,
                                               .width = width,
                                               .x_grad = x_grad.data_ptr(),
                                               .groups = groups});
    return Tensors(count, x_grad);
  };
  return {{sum, normed}, std::move(backward)};
}

}  // namespace

Normalized norm(const Tensor& x, const Tensor& residual, const NormLayer& layer, const WeightSource& weights,
                const Compute& compute) {
  const auto load = [&weights, compute](const std::string& name) {
    return name.empty() ? Tensor() : weights.weight(name).dense(compute);
  };
  const auto fast = [&](const Affine& affine) {
    const Tensors outputs = record(residual.defined() ? Tensors{x, residual} : Tensors{x},
                                   [&](const Tensors& addends) { return norm_fast(addends, layer, affine); });
    return Normalized{outputs[0], outputs[1]};
  };
  const auto unweighted = [&] { return fast({[ones = x.new_ones({x.size(1)})] { return ones; }}); };
  if (!compute.reference && layer.weight.empty()) return unweighted();
  if (!compute.reference && !layer.weight_adapter && !layer.bias_adapter)
    return fast({[load, name = layer.weight] { return load(name); }, layer.weight_offset, load(layer.bias)});

  const auto adapted = [&](const std::string& name, const VectorAdapter& adapter) {
    const Tensor frozen = load(name).flatten().to(at::kFloat, false, /*copy=*/true);
    return adapter ? adapter(frozen) : frozen;
  };
  const Tensor weight = layer.weight.empty()
                            ? x.new_ones({1}, at::kFloat)
                            : adapted(layer.weight, layer.weight_adapter) + layer.weight_offset;
  Normalized result;
  if (compute.reference) {
    result.sum = residual.defined() ? x + residual : x;
    result.normed = standardize_reference(result.sum, layer) * weight;
  } else {
    // The norm's kernel gives no gradient for a weight or a bias, so trained ones are applied after it.
    result = unweighted();
    result.normed = scaled_by_columns(result.normed, weight);
  }
  if (!layer.bias.empty()) result.normed = result.normed + adapted(layer.bias, layer.bias_adapter);
  return {result.sum, result.normed.to(x.scalar_type())};
}

}  // namespace peftrun
