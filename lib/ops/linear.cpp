#include "ops/linear.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>

#include <algorithm>

#include "ops/autograd.hpp"
#include "ops/product.hpp"

namespace peftrun {
namespace {

// Where a layer lies among the stacked rows of W and the columns of y, and what its adapter left for the way
// back.
struct Part {
  int64_t first = 0;
  int64_t count = 0;
  bool rescaled = false;
  LinearAdapter::Backward backward;

  Tensor rows(const Tensor& matrix) const { return matrix.narrow(0, first, count); }
  Tensor columns(const Tensor& matrix) const { return matrix.narrow(1, first, count); }
};

std::vector<PackedWeight> packed_weights(const std::vector<LinearLayer>& layers,
                                         const WeightSource& weights) {
  std::vector<PackedWeight> packed;
  packed.reserve(layers.size());
  for (const LinearLayer& layer : layers) packed.push_back(weights.weight(layer.weight));
  return packed;
}

// In the compute type; undefined if the layer has none.
Tensor bias_of(const LinearLayer& layer, const WeightSource& weights, const Compute& compute) {
  Tensor bias = layer.bias.empty() ? Tensor() : weights.weight(layer.bias).dense(compute).flatten();
  if (!layer.bias_adapter) return bias;
  return layer.bias_adapter(bias.defined() ? bias.to(at::kFloat, false, /*copy=*/true) : bias)
      .to(compute.dtype);
}

Tensor linear_reference(const Tensor& x, const std::vector<LinearLayer>& layers, const Tensor& token_keys,
                        const WeightSource& weights, const Compute& compute) {
  Tensors outputs;
  for (const LinearLayer& layer : layers) {
    const Tensor weight = weights.weight(layer.weight).dense(compute);
    Tensor y = x.mm(weight.t());
    if (layer.adapter != nullptr) y = layer.adapter->reference({x, weight, token_keys}, y);
    const Tensor bias = bias_of(layer, weights, compute);
    outputs.push_back(bias.defined() ? y + bias : y);
  }
  return at::cat(outputs, 1);
}

Tensor input_gradient(const Tensor& y_grad, const Tensor& weight, const std::vector<Part>& parts) {
  if (std::ranges::none_of(parts, [](const Part& part) { return bool{part.backward}; }))
    return product(y_grad, weight);
  const bool any_rescaled = std::ranges::any_of(parts, &Part::rescaled);
  const Tensor base_grad = any_rescaled ? at::empty(y_grad.sizes(), y_grad.options()) : y_grad;
  Tensor x_grad = y_grad.new_zeros({y_grad.size(0), weight.size(1)});
  for (const Part& part : parts) {
    if (any_rescaled && !part.rescaled) part.columns(base_grad).copy_(part.columns(y_grad));
    if (part.backward)
      part.backward({part.columns(y_grad), part.rows(weight), part.columns(base_grad), x_grad});
  }
  add_product(x_grad, base_grad, weight);
  return x_grad;
}

}  // namespace

Tensor linear(const Tensor& x, const std::vector<LinearLayer>& layers, const Tensor& token_keys,
              const WeightSource& weights, const Compute& compute, LinearOutput output) {
  if (compute.reference) return linear_reference(x, layers, token_keys, weights, compute);

  Tensors biases;
  Tensors differentiable{x};  // And the adapted biases.
  for (const LinearLayer& layer : layers) {
    biases.push_back(bias_of(layer, weights, compute));
    if (layer.bias_adapter) differentiable.push_back(biases.back());
  }
  const bool for_backward = wants_gradient();
  return record(differentiable, [&](const Tensors& inputs) {
    const std::vector<PackedWeight> packed = packed_weights(layers, weights);
    const Tensor weight = PackedWeight::stack(packed, compute);
    const auto input_of = [&](const Part& part) {
      return AdapterInput{inputs[0], part.rows(weight), token_keys, for_backward};
    };
    std::vector<Part> parts(layers.size());
    for (size_t i = 0; i < layers.size(); ++i) {
      Part& part = parts[i];
      part.first = i == 0 ? 0 : parts[i - 1].first + parts[i - 1].count;
      part.count = packed[i].format().rows;
      part.rescaled = layers[i].adapter != nullptr && layers[i].adapter->rescales_base(input_of(part));
    }
    // A scale's gradient is the only one that depends on x Wᵀ.
    const bool needs_base = output == LinearOutput::kRead || std::ranges::any_of(parts, &Part::rescaled);
    const Tensor y =
        needs_base ? product(inputs[0], weight.t()) : weight.new_zeros({x.size(0), weight.size(0)});
    for (size_t i = 0; i < layers.size(); ++i) {
      Part& part = parts[i];
      if (layers[i].adapter != nullptr)
        part.backward = layers[i].adapter->forward(input_of(part), part.columns(y));
      if (biases[i].defined()) part.columns(y).add_(biases[i]);
    }
    const Backward backward = [&layers, &weights, compute, parts = std::move(parts)](const Tensors& grads) {
      Tensors input_grads{
          input_gradient(grads[0], PackedWeight::stack(packed_weights(layers, weights), compute), parts)};
      for (size_t i = 0; i < layers.size(); ++i) {
        if (layers[i].bias_adapter) input_grads.push_back(parts[i].columns(grads[0]).sum(0));
      }
      return input_grads;
    };
    return Differentiable{{y}, backward};
  })[0];
}

}  // namespace peftrun
