#include "adapter/adapted_linear.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/empty.h>

#include <algorithm>
#include <ranges>

#include "ops/product.hpp"
#include "ops/scale_columns.hpp"

namespace peftrun {
namespace {

// y = gain (y + x aᵀ bᵀ). Adding b a to W instead would round a small update away in 16 bits.
class FrozenTerm final : public LinearTerm {
 public:
  explicit FrozenTerm(RowUpdate update) : update_(std::move(update)) {}

  bool rescales_base(const AdapterInput& /*input*/) const override { return update_.gain.defined(); }

  Backward forward(const AdapterInput& input, const Tensor& y) override {
    const at::ScalarType dtype = y.scalar_type();
    if (update_.a.defined())
      add_product(y, product(input.x, update_.a.to(dtype).t()), update_.b.to(dtype).t());
    if (update_.gain.defined()) scale_columns(y, update_.gain, /*keep_unscaled=*/false);
    return [this, dtype](const AdapterGradients& grads) {
      if (update_.gain.defined())
        scale_columns(grads.base_grad.copy_(grads.y_grad), update_.gain, /*keep_unscaled=*/false);
      const Tensor& sum_grad = update_.gain.defined() ? grads.base_grad : grads.y_grad;
      if (update_.a.defined())
        add_product(grads.x_grad, product(sum_grad, update_.b.to(dtype)), update_.a.to(dtype));
    };
  }

  Tensor reference(const AdapterInput& input, const Tensor& y) const override {
    Tensor sum = y.to(at::kFloat);
    if (update_.a.defined()) sum = sum + input.x.to(at::kFloat).mm(update_.a.t()).mm(update_.b.t());
    return (update_.gain.defined() ? sum * update_.gain : sum).to(y.scalar_type());
  }

 private:
  RowUpdate update_;
};

// A weight that is trained in full, in place of the frozen one.
class SavedWeight final : public LinearTerm {
 public:
  explicit SavedWeight(Tensor weight) : weight_(std::move(weight)) {}

  bool rescales_base(const AdapterInput& /*input*/) const override { return true; }

  Backward forward(const AdapterInput& input, const Tensor& y) override {
    y.copy_(product(input.x, weight_.to(y.scalar_type()).t()));
    return [this, x = input.x](const AdapterGradients& grads) {
      grads.base_grad.zero_();
      add_product(grads.x_grad, grads.y_grad, weight_.to(x.scalar_type()));
      add_product(weight_.grad(), grads.y_grad.t(), x);
    };
  }

  Tensor reference(const AdapterInput& input, const Tensor& y) const override {
    return input.x.mm(weight_.to(y.scalar_type()).t());
  }

 private:
  Tensor weight_;
};

}  // namespace

AdaptedLinear::AdaptedLinear(std::vector<LazyChange> frozen, const Change& trained, double dropout,
                             uint64_t dropout_key)
    : frozen_changes_(std::move(frozen)) {
  if (trained.has(Role::kSaved)) {
    frozen_changes_.clear();
    terms_.push_back(std::make_unique<SavedWeight>(trained.at(Role::kSaved)));
  }
  for (const AdapterKind* kind : kinds_in(trained))
    terms_.push_back(kind->term(trained, dropout, dropout_key));
}

void AdaptedLinear::measure_base(const Tensor& weight, bool is_new) {
  for (const LazyChange& stored : frozen_changes_) {
    Change change = load(stored);
    for (auto& [role, tensor] : change.tensors) tensor = tensor.to(weight.device());
    frozen_ = frozen_.then(row_update(change, frozen_.apply(weight), 0));
  }
  for (const auto& term : terms_) term->measure_base(with_frozen(weight), is_new);
  if (!frozen_changes_.empty()) terms_.insert(terms_.begin(), std::make_unique<FrozenTerm>(frozen_));
}

void AdaptedLinear::parameters_changed() {
  for (const auto& term : terms_) term->parameters_changed();
}

bool AdaptedLinear::reads_weight() const { return std::ranges::any_of(terms_, &LinearTerm::reads_weight); }

Tensor AdaptedLinear::with_frozen(const Tensor& weight) const {
  return frozen_changes_.empty() || !reads_weight() ? weight : frozen_.apply(weight.to(at::kFloat));
}

bool AdaptedLinear::rescales_base(const AdapterInput& input) const {
  return std::ranges::any_of(terms_, [&](const auto& term) { return term->rescales_base(input); });
}

LinearAdapter::Backward AdaptedLinear::forward(const AdapterInput& input, const Tensor& y) {
  if (terms_.size() == 1) return terms_.front()->forward(input, y);
  AdapterInput seen = input;
  seen.weight = with_frozen(input.weight);
  std::vector<std::pair<Backward, bool>> steps;  // And whether each rescales.
  steps.reserve(terms_.size());
  for (const auto& term : terms_) steps.emplace_back(term->forward(seen, y), term->rescales_base(seen));

  return [this, steps, rescales = rescales_base(input)](const AdapterGradients& grads) {
    const Tensor weight = with_frozen(grads.weight);
    Tensor flow = grads.y_grad.contiguous();
    for (const auto& [backward, step_rescales] : steps | std::views::reverse) {
      const Tensor below = step_rescales ? at::empty(flow.sizes(), flow.options()) : flow;
      backward({flow, weight, below, grads.x_grad});
      flow = below;
    }
    if (rescales) grads.base_grad.copy_(flow);
  };
}

Tensor AdaptedLinear::reference(const AdapterInput& input, const Tensor& y) const {
  Tensor output = y;
  for (const auto& term : terms_)
    output = term->reference({input.x, with_frozen(input.weight), input.token_keys}, output);
  return output;
}

}  // namespace peftrun
