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

// A row is one token at one of its experts. The rows are in the order of their experts.
struct Grouping {
  std::vector<int64_t> counts;  // Of each expert's rows.
  Tensor tokens;                // [rows]
  Tensor places;                // [tokens, per token]: each pick's row.
};

Grouping group_by_expert(const Tensor& picks, int64_t experts) {
  const Tensor on_host = picks.contiguous().cpu();
  const std::span<const int64_t> picked(on_host.data_ptr<int64_t>(), on_host.numel());
  std::vector<int64_t> counts(experts);
  for (const int64_t expert : picked) ++counts[expert];
  std::vector<int64_t> next(experts);
  std::exclusive_scan(counts.begin(), counts.end(), next.begin(), int64_t{0});
  std::vector<int64_t> tokens(picked.size());
  std::vector<int64_t> places(picked.size());
  for (int64_t pick = 0; pick < std::ssize(picked); ++pick) {
    places[pick] = next[picked[pick]]++;
    tokens[places[pick]] = pick / picks.size(1);
  }
  return {counts, upload(tokens, picks.device()), upload(places, picks.device()).view(picks.sizes())};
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
Tensor spread(const Tensor& x, const Grouping& grouping, const Compute& compute) {
  if (compute.reference) return x.index_select(0, grouping.tokens);
  return record({x}, [&](const Tensors& inputs) {
    return Differentiable{
        {inputs[0].index_select(0, grouping.tokens)},
        [places = grouping.places](const Tensors& grads) { return Tensors{sum_rows(grads[0], places, {})}; }};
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

Tensor mix_experts(const Tensor& x, const Tensor& logits, const Tensor& token_keys, const ExpertsShape& shape,
                   const RunExpert& run_expert, RouterBalance* balance, const Compute& compute) {
  Tensor probabilities = logits.softmax(1, at::kFloat);
  const Tensor picks = std::get<1>(probabilities.detach().topk(shape.per_token, 1));
  if (balance != nullptr) probabilities = balance->observe(probabilities, picks);
  Tensor weights = probabilities.gather(1, picks);
  if (shape.normalizes) weights = weights / weights.sum(1, /*keepdim=*/true);

  const Grouping grouping = group_by_expert(picks, shape.count);
  const Tensors inputs = spread(x, grouping, compute).split_with_sizes(grouping.counts);
  const Tensors keys = token_keys.defined()
                           ? token_keys.index_select(0, grouping.tokens).split_with_sizes(grouping.counts)
                           : Tensors(shape.count);
  Tensors outputs;
  for (int64_t expert = 0; expert < shape.count; ++expert) {
    if (grouping.counts[expert] > 0) outputs.push_back(run_expert(expert, inputs[expert], keys[expert]));
  }
  return mix(at::cat(outputs), weights, grouping.places, compute);
}

}  // namespace peftrun
