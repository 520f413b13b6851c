#include "adapter/adapted_embeddings.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/searchsorted.h>

#include <algorithm>

#include "adapter/lora.hpp"
#include "ops/autograd.hpp"
#include "ops/dropout.hpp"

namespace peftrun {
namespace {

// weight[ids], adding to weight.grad() directly, where plain autograd would first fill a second weight with
// zeros. `anchor` only ties the result into the graph.
Tensor look_up(const Tensor& weight, const Tensor& ids, const Tensor& anchor) {
  return record({anchor}, [&](const Tensors& /*inputs*/) {
    const Backward backward = [weight, ids](const Tensors& grads) {
      weight.grad().index_add_(0, ids, grads[0]);
      return Tensors(1);
    };
    return Differentiable{{weight.index_select(0, ids)}, backward};
  })[0];
}

}  // namespace

AdaptedEmbedding::AdaptedEmbedding(Change change) : change_(std::move(change)) {
  if (change_.has(Role::kRows)) row_ids_ = upload(change_.row_ids, change_.at(Role::kRows).device());
}

void AdaptedEmbedding::observe(const Tensor& slice, int64_t first_token) {
  if (!change_.has(Role::kMagnitude)) return;
  const Tensor rows = replace_rows(change_, slice.to(at::kFloat), first_token);
  const Tensor squares = add_embedding_update(change_, rows, first_token).square().sum(0);
  column_squares_ = first_token == 0 ? squares : column_squares_ + squares;
}

Tensor AdaptedEmbedding::forward(const Tensor& frozen_rows, const Tensor& ids) const {
  Tensor x = change_.has(Role::kSaved) ? look_up(change_.at(Role::kSaved), ids, frozen_rows)
                                       : frozen_rows.to(at::kFloat);
  if (change_.has(Role::kRows)) {
    const Tensor places = at::searchsorted(row_ids_, ids).clamp_max_(row_ids_.numel() - 1);
    const Tensor is_trained = (row_ids_.index_select(0, places) == ids).unsqueeze(1);
    x = change_.at(Role::kRows).index_select(0, places).where(is_trained, x);
  }
  if (change_.has(Role::kA)) {
    x = x.addmm(change_.at(Role::kA).index_select(1, ids).t(), change_.at(Role::kB).t(), 1,
                lora_scale(change_));
  }
  if (change_.has(Role::kMagnitude)) x = x * (change_.at(Role::kMagnitude) / dora_norms(column_squares_));
  return x.to(frozen_rows.scalar_type());
}

AdaptedHead::AdaptedHead(Change change, double dropout, uint64_t dropout_key)
    : change_(std::move(change)), dropout_(static_cast<float>(dropout)), dropout_key_(dropout_key) {}

bool AdaptedHead::touches(int64_t first_token, int64_t tokens) const {
  const auto next = std::ranges::lower_bound(change_.row_ids, first_token);
  return !change_.has_only(Role::kRows) || (next != change_.row_ids.end() && *next < first_token + tokens);
}

Tensor AdaptedHead::input(const Tensor& hidden, const Tensor& token_keys) const {
  if (!change_.has(Role::kA)) return hidden;
  return at::cat({hidden, Dropout{token_keys, dropout_key_, dropout_}.reference(hidden)}, 1);
}

Tensor AdaptedHead::bias(const Tensor& frozen, int64_t first_token) const {
  const auto part = [&](Role role) { return change_.at(role).narrow(0, first_token, frozen.size(0)); };
  const Tensor whole = change_.has(Role::kBias) ? part(Role::kBias) : frozen.to(at::kFloat);
  return change_.has(Role::kBBias) ? whole.add(part(Role::kBBias), lora_scale(change_)) : whole;
}

Tensor AdaptedHead::slice(const Tensor& frozen, int64_t first_token) const {
  const Tensor rows = replace_rows(change_, frozen.to(at::kFloat), first_token);
  if (!change_.has(Role::kA)) return rows.to(frozen.scalar_type());
  const Tensor update = row_update(change_, rows, first_token).apply(rows) - rows;
  return at::cat({rows, update}, 1).to(frozen.scalar_type());
}

}  // namespace peftrun
