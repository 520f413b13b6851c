#include "adapter/kinds.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>

#include <algorithm>
#include <array>

#include "ops/autograd.hpp"

namespace peftrun {

// In the order in which they act.
extern const AdapterKind kLoraKind, kDoraKind, kSsfKind;

namespace {

constexpr std::array kKinds{&kLoraKind, &kDoraKind, &kSsfKind};

// A plain view's backward pass would make a gradient the size of the whole parameter, for every slice.
Tensor rows_of(const Tensor& parameter, int64_t first, int64_t count) {
  Tensor rows = parameter.detach().narrow(0, first, count);
  if (!parameter.requires_grad() || !wants_gradient()) return rows;
  rows = rows.detach().requires_grad_();
  rows.mutable_grad() = parameter.grad().narrow(0, first, count);
  return rows;
}

}  // namespace

Tensor RowUpdate::apply(const Tensor& weight) const {
  Tensor sum = a.defined() ? weight.addmm(b, a) : weight;
  if (!row_scale.defined()) return sum;
  return sum * (weight.dim() == 1 ? row_scale : row_scale.unsqueeze(1));
}

RowUpdate RowUpdate::then(const RowUpdate& next) const {
  RowUpdate both = *this;
  if (next.a.defined()) {
    const Tensor unscaled = row_scale.defined() ? next.b / row_scale.unsqueeze(1) : next.b;
    both.a = a.defined() ? at::cat({a, next.a}, 0) : next.a;
    both.b = a.defined() ? at::cat({b, unscaled}, 1) : unscaled;
  }
  if (next.row_scale.defined())
    both.row_scale = row_scale.defined() ? row_scale * next.row_scale : next.row_scale;
  return both;
}

const AdapterKind& kind_of(AdapterType type) { return **std::ranges::find(kKinds, type, &AdapterKind::type); }

std::vector<const AdapterKind*> kinds_in(const Change& change) {
  std::vector<const AdapterKind*> kinds;
  for (const AdapterKind* kind : kKinds) {
    if (!change.has(kind->marker)) continue;
    if (!kinds.empty() && kinds.back()->update == kind->update)
      kinds.pop_back();  // A variant stands for its original.
    kinds.push_back(kind);
  }
  return kinds;
}

Tensor replace_rows(const Change& change, const Tensor& weight, int64_t first) {
  Tensor replaced =
      change.has(Role::kSaved) ? rows_of(change.at(Role::kSaved), first, weight.size(0)) : weight;
  const auto begin = std::ranges::lower_bound(change.row_ids, first);
  const auto end = std::ranges::lower_bound(change.row_ids, first + weight.size(0));
  if (begin == end) return replaced;
  const Tensor places = upload(std::span(begin, end), weight.device()) - first;
  return replaced.index_copy(0, places,
                             change.at(Role::kRows).narrow(0, begin - change.row_ids.begin(), end - begin));
}

RowUpdate row_update(const Change& change, const Tensor& weight, int64_t first) {
  RowUpdate total;
  for (const AdapterKind* kind : kinds_in(change))
    total = total.then(kind->update(change, total.apply(weight), first));
  return total;
}

Tensor changed_rows(const Change& change, const Tensor& weight, int64_t first, float offset) {
  const Tensor replaced = replace_rows(change, weight, first);
  const RowUpdate update = row_update(change, replaced, first);
  return offset == 0 || !update.row_scale.defined() ? update.apply(replaced)
                                                    : update.apply(replaced + offset) - offset;
}

Tensor changed_bias(const Change& change, const Tensor& bias) {
  Tensor changed = change.has(Role::kBias) ? change.at(Role::kBias) : bias;
  for (const AdapterKind* kind : kinds_in(change)) changed = kind->bias(change, changed);
  return changed;
}

}  // namespace peftrun
