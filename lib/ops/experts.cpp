#include "ops/experts.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>

#include <numeric>
#include <span>

#include "kernels/api/mix_rows.hpp"
#include "ops/autograd.hpp"

namespace peftrun {
namespace {

struct SortedChoices {
  std::vector<int64_t> counts;  // Of each expert's rows.
  Tensor token_of_row;          // [rows]
  Tensor row_of_choice;         // [tokens, k]
};

// A counting sort, which keeps each expert's tokens in order.
SortedChoices sort_by_expert(const Tensor& choices, int64_t experts) {
  const Tensor on_host = choices.contiguous().cpu();
  const std::span<const int64_t> chosen(on_host.data_ptr<int64_t>(), on_host.numel());
  std::vector<int64_t> counts(experts);
  for (const int64_t expert : chosen) ++counts[expert];
  std::vector<int64_t> next(experts);
  std::exclusive_scan(counts.begin(), counts.end(), next.begin(), int64_t{0});
  std::vector<int64_t> tokens(chosen.size());
  std::vector<int64_t> rows(chosen.size());
  for (int64_t i = 0; i < std::ssize(chosen); ++i) {
    rows[i] = next[chosen[i]]++;
    tokens[rows[i]] = i / choices.size(1);
  }
  return {counts, upload(tokens, choices.device()), upload(rows, choices.device()).view(choices.sizes())};
}

// `weights` may be undefined.
Tensor sum_rows(const Tensor& rows, const Tensor& places, const Tensor& weights) {
  Tensor y = at::empty({places.size(0), rows.size(1)}, rows.options());
  kernels_for(y).run(kernels::MixRows{.type = kernel_type(y),
                                      .x = rows.data_ptr(),
                                      .places = places.data_ptr<int64_t>(),
                                      .weights = static_cast<const float*>(data_or_null(weights)),
                                      .rows = places.size(0),
                                      .top_k = places.size(1),
                                      .width = rows.size(1),
                                      .y = y.data_ptr()});
  return y;
}

// LibTorch's own gradient would add atomically, in 16 bits and in any order.
Tensor dispatch(const Tensor& x, const SortedChoices& sorted, const Compute& compute) {
  if (compute.reference) return x.index_select(0, sorted.token_of_row);
  return record({x}, [&](const Tensors& inputs) {
    return Differentiable{{inputs[0].index_select(0, sorted.token_of_row)},
                          [rows = sorted.row_of_choice](const Tensors& grads) {
                            return Tensors{sum_rows(grads[0], rows, {})};
                          }};
  })[0];
}

Tensor mix(const Tensor& rows, const Tensor& weights, const Tensor& places, const Compute& compute) {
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
    return Differentiable{{sum_rows(inputs[0], places, inputs[1])}, backward};
  })[0];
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

Tensor ExpertGroups::grouped_linear(const Tensor& rows,
                                    std::span<const std::vector<LinearLayer>* const> by_expert,
                                    const WeightSource& weights) const {
  std::vector<LinearGroup> groups;
  int64_t first_row = 0;
  for (size_t i = 0; i < counts_.size(); first_row += counts_[i++]) {
    if (counts_[i] > 0) groups.push_back({by_expert[first_expert_ + i], first_row, counts_[i]});
  }
  return linear(rows, groups, row_keys_, weights, compute_);
}

Tensor mix_experts(const Tensor& x, const Routing& routing, int64_t experts, const Tensor& token_keys,
                   ExpertSchedule schedule, const RunExperts& run, const Compute& compute) {
  const SortedChoices sorted = sort_by_expert(routing.choices, experts);
  const Tensor keys = token_keys.defined() ? token_keys.index_select(0, sorted.token_of_row) : Tensor();
  const auto combine = [&](const Tensor& rows) {
    return mix(rows, routing.weights, sorted.row_of_choice, compute);
  };
  if (schedule == ExpertSchedule::kAllAtOnce)
    return combine(run(dispatch(x, sorted, compute), {0, sorted.counts, keys, compute}));

  const Tensors inputs = dispatch(x, sorted, compute).split_with_sizes(sorted.counts);
  const Tensors own_keys = keys.defined() ? keys.split_with_sizes(sorted.counts) : Tensors(experts);
  Tensors outputs;
  for (size_t expert = 0; expert < inputs.size(); ++expert) {
    if (sorted.counts[expert] > 0)
      outputs.push_back(
          run(inputs[expert], {expert, {&sorted.counts[expert], 1}, own_keys[expert], compute}));
  }
  return combine(at::cat(outputs));
}

}  // namespace peftrun
