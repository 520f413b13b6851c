#include "ops/sparse/sparse_attention.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>

#include <algorithm>
#include <limits>
#include <numeric>

#include "kernels/api/cached_attention.hpp"
#include "kernels/api/softmax.hpp"
#include "ops/autograd.hpp"
#include "ops/matmul.hpp"

namespace peftrun {
namespace {

// The queries past the budget of one sequence.
struct SparseQueries {
  AttentionShape shape;
  double scale;
  KeyBudget budget;
  Tensor groups;  // As in KeySelection.
  RotaryTable rotary;

  int64_t length() const { return budget.dense_length() + groups.size(0); }
  int64_t heads_per_key() const { return shape.heads / shape.kv_heads; }

  // Calls `visit(first, end)` on runs of them. Their ends are aligned, and so are their rows of scores.
  template <typename Visit>
  void for_each_tile(const Visit& visit) const {
    for (int64_t first = budget.dense_length(), end = 0; first < length(); first = end) {
      end = std::min(length(), (first / kSparseTileQueries + 1) * kSparseTileQueries);
      visit(first, end);
    }
  }

  // [queries, end]: 0 for the keys of a chosen group or after the last whole one, and otherwise -infinity.
  Tensor mask(int64_t first, int64_t end, at::ScalarType dtype) const {
    const at::TensorOptions indices = groups.options().dtype(at::kLong);
    const Tensor group_ends = at::arange(1, end / budget.group_size + 2, indices) * budget.group_size;
    const Tensor is_whole = group_ends <= at::arange(first + 1, end + 1, indices).unsqueeze(1);
    const Tensor chosen = groups.narrow(0, first - budget.dense_length(), end - first).to(at::kLong);
    return is_whole.new_zeros(is_whole.sizes(), dtype)
        .masked_fill_(is_whole, -std::numeric_limits<float>::infinity())
        .scatter_(1, chosen, 0)
        .repeat_interleave(budget.group_size, 1)
        .slice(1, 0, end);
  }

  // Of x, [queries, heads, head_size], the heads that share a key: [those heads, queries, head_size].
  Tensor heads_of(const Tensor& x, int64_t key_head) const {
    return x.narrow(1, key_head * heads_per_key(), heads_per_key()).transpose(0, 1);
  }

  // The softmax of a tile's scores. `grads`, if defined, goes from its gradient to the scores'.
  Tensor weights(const Tensor& q, const Tensor& k, const Tensor& mask, const Tensor& grads) const {
    Tensor scores = mask.repeat({heads_per_key(), 1});
    add_gemm(scores, q, k.t(), scale);
    kernels_for(scores).run(kernels::AttentionWeights{.type = kernel_type(scores),
                                                      .scores = scores.data_ptr(),
                                                      .grads = data_or_null(grads),
                                                      .rows = scores.size(0),
                                                      .width = mask.size(1),
                                                      .queries = mask.size(0),
                                                      .first_query = mask.size(1) - mask.size(0),
                                                      .window = mask.size(1),
                                                      .cap = 0});
    return scores;
  }

  Tensor attend_reference(const Tensor& qkv) const {
    const int64_t first = budget.dense_length();
    const Tensors parts = qkv.unflatten(1, {-1, shape.head_size})
                              .split_with_sizes({shape.heads, shape.kv_heads, shape.kv_heads}, 1);
    const auto by_head = [&](const Tensor& x) {
      return x.to(at::kFloat).repeat_interleave(shape.heads / x.size(1), 1).transpose(0, 1);
    };
    const Tensor q = by_head(rotate_reference(parts[0], rotary)).slice(1, first);
    const Tensor scores = q.bmm(by_head(rotate_reference(parts[1], rotary)).mT()) * scale;
    const Tensor future =
        scores.new_full({q.size(1), length()}, -std::numeric_limits<float>::infinity()).triu(first + 1);
    const Tensor seen = scores + future + mask(first, length(), at::kFloat);
    return seen.softmax(2).bmm(by_head(parts[2])).transpose(0, 1).flatten(1).to(qkv.scalar_type());
  }

  // rotated: [length, heads + 2 * kv_heads, head_size]. Returns its gradient.
  Tensor backward(const Tensor& rotated, const Tensor& output_grad) const {
    const int64_t size = shape.head_size;
    Tensor qkv_grad = rotated.new_zeros(rotated.sizes());
    const Tensor kv_grad = rotated.new_zeros({2 * shape.kv_heads, length(), size}, at::kFloat);
    for_each_tile([&](int64_t first, int64_t end) {
      const Tensor unseen = mask(first, end, rotated.scalar_type());
      for (int64_t head = 0; head < shape.kv_heads; ++head) {
        const Tensor q = heads_of(rotated.slice(0, first, end), head).flatten(0, 1);
        const Tensor k = rotated.slice(0, 0, end).select(1, shape.heads + head);
        const Tensor v = rotated.slice(0, 0, end).select(1, shape.heads + shape.kv_heads + head);
        const Tensor tile_grad =
            heads_of(output_grad.narrow(0, first - budget.dense_length(), end - first), head).flatten(0, 1);
        const Tensor score_grads = gemm(tile_grad, v.t());
        add_gemm(kv_grad[shape.kv_heads + head].slice(0, 0, end), weights(q, k, unseen, score_grads).t(),
                 tile_grad);
        add_gemm(kv_grad[head].slice(0, 0, end), score_grads.t(), q, scale);
        heads_of(qkv_grad.slice(0, first, end), head)
            .copy_(float_gemm(score_grads, k).mul_(scale).view({-1, end - first, size}));
      }
    });
    qkv_grad.slice(1, shape.heads).copy_(kv_grad.transpose(0, 1));
    return qkv_grad;
  }

  Differentiable attend(const Tensor& qkv) const {
    const int64_t size = shape.head_size;
    const Tensor rotated = qkv.clone().view({length(), -1, size});
    rotate(rotated.flatten(1), shape.heads + shape.kv_heads, size, rotary, /*backward=*/false);
    const Tensor output = qkv.new_empty({groups.size(0), shape.heads, size});
    for_each_tile([&](int64_t first, int64_t end) {
      const Tensor unseen = mask(first, end, qkv.scalar_type());
      for (int64_t head = 0; head < shape.kv_heads; ++head) {
        const Tensor q = heads_of(rotated.slice(0, first, end), head).flatten(0, 1);
        const Tensor k = rotated.slice(0, 0, end).select(1, shape.heads + head);
        const Tensor v = rotated.slice(0, 0, end).select(1, shape.heads + shape.kv_heads + head);
        heads_of(output.narrow(0, first - budget.dense_length(), end - first), head)
            .copy_(gemm(weights(q, k, unseen, {}), v).view({-1, end - first, size}));
      }
    });
    return {{output.flatten(1)}, [*this, rotated, size](const Tensors& grads) {
              const Tensor grad = backward(rotated, grads[0].unflatten(1, {-1, size})).flatten(1);
              rotate(grad, shape.heads + shape.kv_heads, size, rotary, /*backward=*/true);
              return Tensors{grad};
            }};
  }
};

// A copy of the selected keys and values of a cached sequence, [kv_heads, 2, keys, head_size].
Tensor gather_selected(const BlockPages& cache, const AttentionShape& shape, size_t sequence,
                       const KeySelection& selection) {
  Tensors runs;
  for (const Tensor& page : *cache.table->pages[sequence]) {
    runs.push_back(page.narrow(0, cache.offset, shape.kv_heads * 2 * kernels::kPageTokens * shape.head_size)
                       .view({shape.kv_heads, 2, kernels::kPageTokens, shape.head_size}));
  }
  const int64_t length = cache.table->lengths[sequence];
  const int64_t size = selection.budget.group_size;
  const Tensor starts = selection.groups[sequence].to(at::kLong).view({-1, 1}) * size;
  const Tensor positions = at::cat({(starts + at::arange(size, starts.options())).flatten(),
                                    at::arange(length / size * size, length, starts.options())});
  return at::cat(runs, 2).index_select(2, positions);
}

}  // namespace

Tensor sparse_attention(const Tensor& qkv, const AttentionShape& shape, const AttentionRule& rule,
                        const Sequences& sequences, const RotaryTable& rotary, const KeySelection& selection,
                        const Compute& compute) {
  std::vector<int64_t> lengths;
  std::vector<int64_t> dense_lengths;
  std::vector<int32_t> dense_boundaries{0};
  std::vector<int64_t> dense_rows;
  for (size_t i = 0; i < selection.groups.size(); ++i) {
    lengths.push_back(sequences.boundaries[i + 1] - sequences.boundaries[i]);
    dense_lengths.push_back(std::min(lengths[i], selection.budget.dense_length()));
    dense_rows.resize(dense_rows.size() + dense_lengths[i]);
    std::iota(dense_rows.begin() + dense_boundaries.back(), dense_rows.end(), sequences.boundaries[i]);
    dense_boundaries.push_back(static_cast<int32_t>(dense_rows.size()));
  }
  const Tensor rows = upload(dense_rows, compute.device);
  const Tensors dense =
      attention(qkv.index_select(0, rows), shape, rule,
                Sequences::from_boundaries(dense_boundaries, compute.device),
                {rotary.cos.index_select(0, rows), rotary.sin.index_select(0, rows)}, compute)
          .split_with_sizes(dense_lengths);
  const Tensors by_sequence = qkv.split_with_sizes(lengths);
  Tensors outputs;
  for (size_t i = 0; i < lengths.size(); ++i) {
    outputs.push_back(dense[i]);
    if (!selection.groups[i].defined()) continue;
    const auto own = [&](const Tensor& x) { return x.narrow(0, sequences.boundaries[i], lengths[i]); };
    const SparseQueries queries{
        shape, rule.scale, selection.budget, selection.groups[i], {own(rotary.cos), own(rotary.sin)}};
    outputs.push_back(compute.reference ? queries.attend_reference(by_sequence[i])
                                        : record({by_sequence[i]}, [&](const Tensors& in) {
                                            return queries.attend(in[0]);
                                          })[0]);
  }
  return at::cat(outputs);
}

Tensor sparse_attend_cached(const QkvColumns& tokens, const AttentionShape& shape, const AttentionRule& rule,
                            const Tensor& positions, const RotaryTable& rotary, const BlockPages& cache,
                            const KeySelection& selection, const Compute& compute) {
  // It stores every sequence's token. If none of its results is used, one key will do.
  AttentionRule dense = rule;
  if (std::ranges::all_of(selection.groups, &Tensor::defined)) dense.window = 1;
  Tensor output = attend_cached(tokens, shape, dense, positions, rotary, cache, compute);
  const Tensor queries = rotate_reference(tokens.queries.unflatten(1, {shape.heads, -1}), rotary)
                             .to(at::kFloat)
                             .unflatten(1, {shape.kv_heads, -1});
  for (int64_t i = 0; i < std::ssize(selection.groups); ++i) {
    if (!selection.groups[i].defined()) continue;
    const Tensors cached = gather_selected(cache, shape, i, selection).to(at::kFloat).unbind(1);
    output[i].copy_(queries[i].bmm(cached[0].mT()).mul_(rule.scale).softmax(2).bmm(cached[1]).flatten());
  }
  return output;
}

}  // namespace peftrun
