#include "ops/experts.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/empty.h>

#include <numeric>
#include <span>

#include "kernels/api/mix_rows.hpp"
#include "ops/autograd.hpp"

namespace peftrun {
namespace {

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
  if (balance != nullptr) probabilities = balance->observe(probabilities, choices);
  const Tensor weights = probabilities.gather(1, choices);
  return {choices, normalizes ? weights / weights.sum(1, /*keepdim=*/true) : weights};
}

// A counting sort, which keeps each expert's tokens in order.
ExpertGroups::ExpertGroups(const Routing& routing, int64_t experts, const Tensor& token_keys,
                           const Compute& compute)
    : compute_(compute), weights_(routing.weights), offsets_(experts + 1) {
  const Tensor on_host = routing.choices.contiguous().cpu();
  const std::span<const int64_t> choices(on_host.data_ptr<int64_t>(), on_host.numel());
  for (const int64_t expert : choices) ++offsets_[expert + 1];
  std::partial_sum(offsets_.begin(), offsets_.end(), offsets_.begin());
  std::vector<int64_t> next = offsets_;
  std::vector<int64_t> tokens(choices.size());
  std::vector<int64_t> rows(choices.size());
  for (int64_t i = 0; i < std::ssize(choices); ++i) {
    rows[i] = next[choices[i]]++;
    tokens[rows[i]] = i / on_host.size(1);
  }
  token_of_row_ = upload(tokens, compute.device);
  row_of_choice_ = upload(rows, compute.device).view(on_host.sizes());
  if (token_keys.defined()) row_keys_ = token_keys.index_select(0, token_of_row_);
}

// LibTorch's own gradient would add atomically, in 16 bits and in any order.
Tensor ExpertGroups::dispatch(const Tensor& x) const {
  if (compute_.reference) return x.index_select(0, token_of_row_);
  return record({x}, [&](const Tensors& inputs) {
    return Differentiable{
        {inputs[0].index_select(0, token_of_row_)},
        [rows = row_of_choice_](const Tensors& grads) { return Tensors{sum_rows(grads[0], rows, {})}; }};
  })[0];
}

Tensor ExpertGroups::grouped_linear(const Tensor& rows,
                                    std::span<const std::vector<LinearLayer>* const> by_expert,
                                    const WeightSource& weights) const {
  std::vector<LinearGroup> groups;
  for (size_t expert = 0; expert < by_expert.size(); ++expert) {
    const int64_t count = offsets_.at(expert + 1) - offsets_[expert];
    if (count > 0) groups.push_back({by_expert[expert], offsets_[expert], count});
  }
  return linear(rows, groups, row_keys_, weights, compute_);
}

Tensor ExpertGroups::combine(const Tensor& rows) const {
  return mix(rows, weights_, row_of_choice_, compute_);
}

}  // namespace peftrun
