#include "ops/sparse/key_selection.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>

#include <algorithm>
#include <limits>

#include "ops/matmul.hpp"

namespace peftrun {

Tensor select_key_groups(const Tensor& queries, const Tensor& keys, int64_t first_position,
                         const KeyBudget& budget, const Compute& compute) {
  const int64_t count = queries.size(0);
  const Tensor wide_keys = keys.to(at::kFloat);
  Tensor chosen = queries.new_empty({count, budget.groups}, at::kInt);
  for (int64_t first = 0; first < count; first += kSparseTileQueries) {
    const int64_t end = std::min(count, first + kSparseTileQueries);
    const Tensor q = queries.slice(0, first, end).flatten(0, 1).to(at::kFloat);
    const Tensor k = wide_keys.slice(0, 0, (first_position + end) / budget.group_size).t();
    const Tensor scores =
        (compute.reference ? q.mm(k) : gemm(q, k)).relu_().unflatten(0, {end - first, -1}).sum(1);
    const Tensor group_ends = at::arange(1, k.size(1) + 1, compute.options(at::kLong)) * budget.group_size;
    const Tensor seen =
        at::arange(first_position + first + 1, first_position + end + 1, group_ends.options());
    const Tensor ranked =
        scores.where(scores > 0, group_ends.to(at::kFloat).neg())
            .masked_fill_(group_ends > seen.unsqueeze(1), -std::numeric_limits<float>::infinity());
    chosen.slice(0, first, end).copy_(std::get<1>(ranked.topk(budget.groups, 1, true, /*sorted=*/false)));
  }
  return chosen;
}

}  // namespace peftrun
