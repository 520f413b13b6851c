#include "model/mixers/recurrent_state.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <ranges>

namespace peftrun {
namespace {

Tensor last_rows(const Tensor& x, const Sequences& sequences, int64_t count) {
  std::vector<int64_t> rows;
  for (size_t i = 1; i < sequences.boundaries.size(); ++i) {
    for (int64_t row = sequences.boundaries[i] - count; row < sequences.boundaries[i]; ++row)
      rows.push_back(row < sequences.boundaries[i - 1] ? -1 : row);
  }
  const Tensor indices = upload(rows, x.device());
  return x.index_select(0, indices.clamp_min(0))
      .masked_fill_(indices.unsqueeze(1) < 0, 0)
      .unflatten(0, {-1, count});
}

}  // namespace

Tensor RecurrentState::of(const BatchContext& batch, at::IntArrayRef sizes) const {
  if (batch.caches.empty()) return {};
  if (batch.is_decoding) return store(batch, load(batch));
  std::vector<int64_t> all = sizes.vec();
  all.insert(all.begin(), std::ssize(batch.caches));
  return store(batch, at::zeros(all, batch.positions.options().dtype(at::kFloat)));
}

Tensor RecurrentState::slide(const BatchContext& batch, const Tensor& x, int64_t count) const {
  if (batch.caches.empty()) return {};
  return store(batch, batch.is_decoding ? at::cat({load(batch).slice(1, 1), x.unsqueeze(1)}, 1)
                                        : last_rows(x, batch.sequences, count));
}

// The rows are copied only if they are not stacked so already.
Tensor RecurrentState::load(const BatchContext& batch) const {
  const auto cache = [&](int64_t i) -> const RecurrentCache& { return batch.caches[i]->recurrent.at(key_); };
  const Tensor& first = cache(0).stacked;
  const auto all = std::views::iota(int64_t{0}, std::ssize(batch.caches));
  const auto is_in_place = [&](int64_t i) { return cache(i).row == i && first.is_same(cache(i).stacked); };
  if (first.size(0) == std::ssize(batch.caches) && std::ranges::all_of(all, is_in_place)) return first;
  std::vector<Tensor> rows;
  for (const int64_t i : all) rows.push_back(cache(i).stacked[cache(i).row]);
  return at::stack(rows);
}

Tensor RecurrentState::store(const BatchContext& batch, Tensor stacked) const {
  for (int64_t i = 0; i < std::ssize(batch.caches); ++i) batch.caches[i]->recurrent[key_] = {stacked, i};
  return stacked;
}

}  // namespace peftrun
