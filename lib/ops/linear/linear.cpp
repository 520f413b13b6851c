#include "ops/linear/linear.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>

#include <algorithm>
#include <array>

#include "ops/autograd.hpp"
#include "ops/linear/block_matmul.hpp"
#include "ops/matmul.hpp"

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

Tensor rows_of(const Tensor& matrix, const LinearGroup& group) {
  return !matrix.defined() || group.rows == matrix.size(0) ? matrix
                                                           : matrix.narrow(0, group.first_row, group.rows);
}

// Gives a group's rows of a result. It is allocated when they are first needed, after the dequantized weight:
// the memory plan's allowance for fragmentation is fitted to that order.
using ResultRows = std::function<Tensor(int64_t width)>;

ResultRows result_rows(Tensor& result, const Tensor& operand, const LinearGroup& group) {
  return [&](int64_t width) {
    if (!result.defined()) result = at::empty({operand.size(0), width}, operand.options());
    return rows_of(result, group);
  };
}

struct LinearInput {
  Tensor x;
  Tensor token_keys;
  bool for_backward;
  LinearOutput output;
};

// Returns a Part for each layer.
std::vector<Part> linear_forward(const LinearInput& input, const std::vector<LinearLayer>& layers,
                                 const Tensors& biases, const WeightSource& weights, const Compute& compute,
                                 const ResultRows& y_rows) {
  const std::vector<PackedWeight> packed = packed_weights(layers, weights);
  const auto reads_weight = [](const LinearLayer& layer) {
    return layer.adapter != nullptr && layer.adapter->reads_weight();
  };
  const bool stays_packed = compute.fuses() &&
                            reads_packed(input.x.size(0), input.x.is_cpu(), compute.dtype) &&
                            std::ranges::none_of(layers, reads_weight);
  const Tensor weight = stays_packed ? Tensor() : PackedWeight::stack(packed, compute);
  const auto input_of = [&](const Part& part) {
    return AdapterInput{input.x, stays_packed ? weight : part.rows(weight), input.token_keys,
                        input.for_backward};
  };
  std::vector<Part> parts(layers.size());
  for (size_t i = 0; i < layers.size(); ++i) {
    Part& part = parts[i];
    part.first = i == 0 ? 0 : parts[i - 1].first + parts[i - 1].count;
    part.count = packed[i].format().rows;
    part.rescaled = layers[i].adapter != nullptr && layers[i].adapter->rescales_base(input_of(part));
  }
  const Tensor y = y_rows(parts.back().first + parts.back().count);
  // A scale's gradient is the only one that depends on x Wᵀ.
  if (input.output == LinearOutput::kUnread && std::ranges::none_of(parts, &Part::rescaled)) {
    y.zero_();
  } else if (stays_packed) {
    BlockMatrix stacked;
    for (const PackedWeight& one : packed) stacked.add_below(one.matrix());
    BlockMatmul{{{input.x}, &stacked}}.run_into(y);
  } else {
    gemm_into(y, input.x, weight.t());
  }
  for (size_t i = 0; i < layers.size(); ++i) {
    Part& part = parts[i];
    if (layers[i].adapter != nullptr)
      part.backward = layers[i].adapter->forward(input_of(part), part.columns(y));
    if (biases[i].defined()) part.columns(y).add_(biases[i]);
  }
  return parts;
}

void linear_backward(const Tensor& y_grad, const Tensor& weight, const std::vector<Part>& parts,
                     const ResultRows& x_grad_rows) {
  if (std::ranges::none_of(parts, [](const Part& part) { return bool{part.backward}; }))
    return gemm_into(x_grad_rows(weight.size(1)), y_grad, weight);
  const bool any_rescaled = std::ranges::any_of(parts, &Part::rescaled);
  const Tensor base_grad = any_rescaled ? at::empty(y_grad.sizes(), y_grad.options()) : y_grad;
  const Tensor x_grad = x_grad_rows(weight.size(1)).zero_();
  for (const Part& part : parts) {
    if (any_rescaled && !part.rescaled) part.columns(base_grad).copy_(part.columns(y_grad));
    if (part.backward)
      part.backward({part.columns(y_grad), part.rows(weight), part.columns(base_grad), x_grad});
  }
  add_gemm(x_grad, base_grad, weight);
}

struct RecordedGroup {
  LinearGroup group;
  std::vector<Part> parts;
};

// The gradients of x, and then of the adapted biases.
Tensors input_gradients(const Tensor& y_grad, const std::vector<RecordedGroup>& recorded,
                        const WeightSource& weights, const Compute& compute) {
  Tensors grads(1);
  for (const auto& [group, parts] : recorded) {
    const std::vector<LinearLayer>& layers = *group.layers;
    const Tensor group_grad = rows_of(y_grad, group);
    linear_backward(group_grad, PackedWeight::stack(packed_weights(layers, weights), compute), parts,
                    result_rows(grads.front(), y_grad, group));
    for (size_t i = 0; i < layers.size(); ++i) {
      if (layers[i].bias_adapter) grads.push_back(parts[i].columns(group_grad).sum(0));
    }
  }
  return grads;
}

}  // namespace

Tensor linear(const Tensor& x, const std::vector<LinearLayer>& layers, const Tensor& token_keys,
              const WeightSource& weights, const Compute& compute, LinearOutput output) {
  return linear(x, std::array{LinearGroup{&layers, 0, x.size(0)}}, token_keys, weights, compute, output);
}

Tensor linear(const Tensor& x, std::span<const LinearGroup> groups, const Tensor& token_keys,
              const WeightSource& weights, const Compute& compute, LinearOutput output) {
  if (compute.reference) {
    Tensors outputs;
    for (const LinearGroup& group : groups)
      outputs.push_back(
          linear_reference(rows_of(x, group), *group.layers, rows_of(token_keys, group), weights, compute));
    return outputs.size() == 1 ? outputs.front() : at::cat(outputs);
  }

  std::vector<Tensors> biases(groups.size());
  Tensors differentiable{x};  // And the adapted biases.
  for (size_t i = 0; i < groups.size(); ++i) {
    for (const LinearLayer& layer : *groups[i].layers) {
      biases[i].push_back(bias_of(layer, weights, compute));
      if (layer.bias_adapter) differentiable.push_back(biases[i].back());
    }
  }
  const bool for_backward = wants_gradient();
  return record(differentiable, [&](const Tensors& inputs) {
    Tensor y;
    std::vector<RecordedGroup> recorded;
    for (size_t i = 0; i < groups.size(); ++i) {
      const LinearGroup& group = groups[i];
      const LinearInput input{rows_of(inputs[0], group), rows_of(token_keys, group), for_backward, output};
      std::vector<Part> parts =
          linear_forward(input, *group.layers, biases[i], weights, compute, result_rows(y, x, group));
      if (for_backward) recorded.push_back({group, std::move(parts)});
    }
    const Backward backward = [&weights, compute, recorded = std::move(recorded)](const Tensors& grads) {
      return input_gradients(grads[0], recorded, weights, compute);
    };
    return Differentiable{{y}, backward};
  })[0];
}

}  // namespace peftrun
