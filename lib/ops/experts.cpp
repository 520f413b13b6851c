#include "ops/experts.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>

#include <span>

#include "kernels/api/mix_rows.hpp"
#include "kernels/api/packed_matmul.hpp"
#include "ops/autograd.hpp"
#include "ops/linear/fused_linear.hpp"
#include "ops/sorted_rows.hpp"

namespace peftrun {
namespace {

// LibTorch's own gradient would add atomically, in 16 bits and in any order.
Tensor dispatch(const Tensor& x, const SortedRows& sorted, const Compute& compute) {
  if (compute.reference) return x.index_select(0, sorted.token_of_row);
  return record({x}, [&](const Tensors& inputs) {
    return Differentiable{{inputs[0].index_select(0, sorted.token_of_row)},
                          [sorted](const Tensors& grads) { return Tensors{sorted.sum_by_token(grads[0])}; }};
  })[0];
}

// weights: [tokens, k]. Returns [rows, 1].
Tensor weights_by_row(const Tensor& weights, const SortedRows& sorted) {
  // The choices that have no row sort first.
  const Tensor choice_of_row =
      sorted.row_of_choice.flatten().argsort().slice(0, -sorted.token_of_row.numel());
  return weights.flatten().index_select(0, choice_of_row).unsqueeze(1);
}

Tensor mix(const Tensor& rows, const Tensor& weights, const SortedRows& sorted, const Compute& compute) {
  const Tensor& places = sorted.row_of_choice;
  if (compute.reference) {
    const Tensor picked = rows.index_select(0, places.clamp_min(0).flatten()).unflatten(0, places.sizes());
    return (picked * weights.masked_fill(places < 0, 0).unsqueeze(2)).sum(1).to(rows.scalar_type());
  }
  return record({rows, weights}, [&](const Tensors& inputs) {
    const Backward backward = [inputs, places](const Tensors& grads) {
      const Tensor rows_grad = at::empty(inputs[0].sizes(), inputs[0].options());
      const Tensor weights_grad = at::empty(inputs[1].sizes(), inputs[1].options());
      kernels_for(rows_grad).run(kernels::MixRowsBackward{.type = kernel_type(rows_grad),
                                                          .y_grad = grads[0].data_ptr(),
                                                          .x = inputs[0].data_ptr(),
                                                          .places = places.data_ptr<int64_t>(),
                                                          .weights = inputs[1].data_ptr<float>(),
                                                          .rows = places.size(0),
                                                          .top_k = places.size(1),
                                                          .width = rows_grad.size(1),
                                                          .x_grad = rows_grad.data_ptr(),
                                                          .weights_grad = weights_grad.data_ptr<float>()});
      return Tensors{rows_grad, weights_grad};
    };
    return Differentiable{{sorted.sum_by_token(inputs[0], inputs[1])}, backward};
  })[0];
}

// Each step frees the one before.
Tensor run_together(Tensor rows, const Tensor& keys, std::span<const int64_t> counts, const Experts& experts,
                    const Compute& compute) {
  const auto project = [&](const std::vector<const Projection*>& by_expert, const Tensor& x) {
    std::vector<LinearGroup> groups;
    int64_t first_row = 0;
    for (size_t i = 0; i < counts.size(); first_row += counts[i++]) {
      if (counts[i] > 0) groups.push_back({&by_expert[i]->layers(), first_row, counts[i]});
    }
    return linear(x, groups, keys, experts.weights, compute);
  };
  rows = project(experts.in, rows);
  rows = experts.activate(rows);
  return project(experts.out, rows);
}

Tensor run_in_turn(const Tensor& rows, const Tensor& keys, const std::vector<int64_t>& counts,
                   const Experts& experts, const Compute& compute) {
  const Tensors inputs = rows.split_with_sizes(counts);
  const Tensors own_keys = keys.defined() ? keys.split_with_sizes(counts) : Tensors(counts.size());
  Tensors outputs;
  for (size_t i = 0; i < counts.size(); ++i) {
    if (counts[i] == 0) continue;
    const Tensor inner =
        experts.activate(experts.in[i]->forward(inputs[i], own_keys[i], experts.weights, compute));
    outputs.push_back(experts.out[i]->forward(inner, own_keys[i], experts.weights, compute));
  }
  return at::cat(outputs);
}

}  // namespace

Tensor mix_experts(const Tensor& x, const Routing& routing, const Experts& experts, const Tensor& token_keys,
                   const Compute& compute) {
  const int64_t count = std::ssize(experts.in);
  const bool may_fuse =
      !experts.are_wide || (!wants_gradient() && x.size(0) <= kernels::PackedMatmul::kFewRows);
  FusedLinear* const in = may_fuse ? Projection::of_experts(experts.in, experts.weights, compute) : nullptr;
  FusedLinear* const out =
      in != nullptr ? Projection::of_experts(experts.out, experts.weights, compute) : nullptr;
  const SortedRows sorted =
      out != nullptr && !experts.first
          ? SortedRows::on_device(routing.choices, count)
          : SortedRows::on_host(routing.choices, experts.first.value_or(0), count, x.device());
  const Tensor keys = token_keys.defined() ? token_keys.index_select(0, sorted.token_of_row) : Tensor();
  const auto inputs = [&] {
    const Tensor rows = dispatch(x, sorted, compute);
    return experts.weighs_inputs ? rows * weights_by_row(routing.weights, sorted).to(x.scalar_type()) : rows;
  };
  Tensor rows;
  if (out != nullptr) {
    const bool is_by_token = !experts.weighs_inputs;
    rows = experts.activate(
        in->forward({is_by_token ? x : inputs(), keys, sorted, is_by_token}, experts.weights));
    rows = out->forward({rows, keys, sorted}, experts.weights);
  } else if (experts.are_wide) {
    rows = run_in_turn(inputs(), keys, sorted.counts, experts, compute);
  } else {
    rows = run_together(inputs(), keys, sorted.counts, experts, compute);
  }
  return mix(rows,
             experts.weighs_inputs ? routing.weights.new_ones(routing.weights.sizes()) : routing.weights,
             sorted, compute);
}

}  // namespace peftrun
