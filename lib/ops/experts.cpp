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

Tensor mix(const Tensor& rows, const Tensor& weights, const SortedRows& sorted, const Compute& compute) {
  const Tensor& places = sorted.row_of_choice;
  if (compute.reference) {
    const Tensor picked = rows.index_select(0, places.flatten()).unflatten(0, places.sizes());
    return (picked * weights.unsqueeze(2)).sum(1).to(rows.scalar_type());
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

Routing route_top_k(const Tensor& logits, int64_t k, bool normalizes, RouterBalance* balance) {
  Tensor probabilities = logits.softmax(1, at::kFloat);
  const Tensor choices = std::get<1>(probabilities.detach().topk(k, 1));
  // The same weights, but an expert that is not chosen gets no gradient at all, where AdamW would magnify
  // rounding errors into updates.
  if (normalizes && balance == nullptr) return {choices, logits.gather(1, choices).softmax(1, at::kFloat)};
  if (balance != nullptr) probabilities = balance->observe(probabilities, choices);
  const Tensor weights = probabilities.gather(1, choices);
  return {choices, normalizes ? weights / weights.sum(1, /*keepdim=*/true) : weights};
}

Tensor mix_experts(const Tensor& x, const Routing& routing, const Experts& experts, const Tensor& token_keys,
                   const Compute& compute) {
  const int64_t count = std::ssize(experts.in);
  const bool may_fuse =
      !experts.are_wide || (!wants_gradient() && x.size(0) <= kernels::PackedMatmul::kFewRows);
  FusedLinear* const in = may_fuse ? Projection::of_experts(experts.in, experts.weights, compute) : nullptr;
  FusedLinear* const out =
      in != nullptr ? Projection::of_experts(experts.out, experts.weights, compute) : nullptr;
  const SortedRows sorted = out != nullptr ? SortedRows::on_device(routing.choices, count)
                                           : SortedRows::on_host(routing.choices, count);
  const Tensor keys = token_keys.defined() ? token_keys.index_select(0, sorted.token_of_row) : Tensor();
  Tensor rows;
  if (out != nullptr) {
    rows = experts.activate(in->forward({x, keys, sorted, /*is_by_token=*/true}, experts.weights));
    rows = out->forward({rows, keys, sorted}, experts.weights);
  } else if (experts.are_wide) {
    rows = run_in_turn(dispatch(x, sorted, compute), keys, sorted.counts, experts, compute);
  } else {
    rows = run_together(dispatch(x, sorted, compute), keys, sorted.counts, experts, compute);
  }
  return mix(rows, routing.weights, sorted, compute);
}

}  // namespace peftrun
