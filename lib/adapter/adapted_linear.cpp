#include "adapter/adapted_linear.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/empty.h>

#include <algorithm>
#include <ranges>

#include "adapter/frozen_update.hpp"
#include "ops/matmul.hpp"

namespace peftrun {
namespace {

// y = row_scale (y + x aᵀ bᵀ).
class FrozenTerm final : public LinearTerm {
 public:
  explicit FrozenTerm(RowUpdate update) : update_(std::move(update)) {}

  bool rescales_base(const AdapterInput& /*input*/) const override { return update_.row_scale.defined(); }

  Backward forward(const AdapterInput& input, const Tensor& y) override {
    apply_to_output(update_, input.x, y);
    return [this](const AdapterGradients& grads) {
      apply_to_gradient(update_,
                        update_.row_scale.defined() ? grads.base_grad.copy_(grads.y_grad) : grads.y_grad,
                        grads.x_grad);
    };
  }

  Tensor reference(const AdapterInput& input, const Tensor& y) const override {
    Tensor sum = y.to(at::kFloat);
    if (update_.a.defined()) sum = sum + input.x.to(at::kFloat).mm(update_.a.t()).mm(update_.b.t());
    return (update_.row_scale.defined() ? sum * update_.row_scale : sum).to(y.scalar_type());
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
    y.copy_(gemm(input.x, weight_.to(y.scalar_type()).t()));
    return [this, x = input.x](const AdapterGradients& grads) {
      grads.base_grad.zero_();
      add_gemm(grads.x_grad, grads.y_grad, weight_.to(x.scalar_type()));
      add_gemm(weight_.grad(), grads.y_grad.t(), x);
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

void AdaptedLinear::measure_base(const Tensor& weight, bool is_new, const RowUpdate& known) {
  if (!known.a.defined() && !known.row_scale.defined()) {
    for (const LazyChange& stored : frozen_changes_) {
      Change change = load(stored);
      for (auto& [role, tensor] : change.tensors) tensor = tensor.to(weight.device());
      // Only DoRA reads W's values.
      const Tensor below = change.has(Role::kMagnitude) ? frozen_.apply(weight) : weight;
      frozen_ = frozen_.then(row_update(change, below, 0));
    }
  } else if (!frozen_changes_.empty()) {
    frozen_ = known;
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

const LowRank* AdaptedLinear::low_rank() const {
  return frozen_changes_.empty() && terms_.size() == 1 ? terms_.front()->low_rank() : nullptr;
}

bool AdaptedLinear::rescales_base(const AdapterInput& input) const {
  return std::ranges::any_of(terms_, [&](const auto& term) { return term->rescales_base(input); });
}

LinearAdapter::Backward AdaptedLinear::forward(const AdapterInput& input, const Tensor& y) {
  if (terms_.size() == 1) return terms_.front()->forward(input, y);
  AdapterInput seen = input;
  if (!frozen_changes_.empty()) seen.frozen = &frozen_;
  std::vector<std::pair<Backward, bool>> steps;  // And whether each rescales.
  steps.reserve(terms_.size());
  for (const auto& term : terms_) steps.emplace_back(term->forward(seen, y), term->rescales_base(seen));

  return [steps, rescales = rescales_base(input)](const AdapterGradients& grads) {
    Tensor flow = grads.y_grad.contiguous();
    for (const auto& [backward, step_rescales] : steps | std::views::reverse) {
      const Tensor below = step_rescales ? at::empty(flow.sizes(), flow.options()) : flow;
      backward({flow, grads.weight, below, grads.x_grad});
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
