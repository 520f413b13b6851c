#include "ops/linear/fused_linear.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/_foreach_addcdiv.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>

#include <algorithm>
#include <utility>

#include "core/error.hpp"
#include "ops/autograd.hpp"
#include "ops/dropout.hpp"
#include "ops/linear/unpacked_matmul.hpp"

namespace peftrun {
namespace {

BlockMatrix scaled_a(const StackedLayer& layer) {
  return BlockMatrix::of(scaled(dense_matrix(layer.a.values()), {}, layer.scale()));
}

}  // namespace

// One forward pass, and what it keeps for the way back.
class FusedLinear::Call {
 public:
  Call(FusedLinear& linear, Input input, const WeightSource& weights)
      : linear_(linear),
        input_(std::move(input)),
        weights_(weights),
        x_{input_.x, input_.is_by_token ? input_.sorted.token_of_row : Tensor()},
        drops_(input_.keys.defined() &&
               std::ranges::any_of(linear.parts_, [](const Part& part) { return part.layer.dropout() > 0; })),
        has_dora_(std::ranges::any_of(linear.parts_, [](const Part& part) { return part.layer.is_dora(); })) {
  }

  Tensor forward(bool for_backward, LinearOutput output);
  Tensor backward(const Tensor& y_grad) const;
  // Only adapters need it on the way back.
  void forget_input() { input_.x = x_.matrix = Tensor(); }

 private:
  BlockMatmul matmul(const BlockMatmul::Term& base, const BlockMatmul::Term& low_rank = {}) const {
    return {base, low_rank, /*transposed=*/false, input_.sorted.offsets};
  }
  Tensor matmul_back(const BlockMatmul::Term& base, const BlockMatmul::Term& low_rank = {}) const {
    return BlockMatmul{base, low_rank, /*transposed=*/true, input_.sorted.offsets}.run();
  }
  // values: [experts, ...]. The result broadcasts over the rows.
  Tensor by_row(const Tensor& values) const {
    return values.size(0) == 1 ? values : values.index_select(0, input_.sorted.expert_of_row.to(at::kInt));
  }

  BlockMatrix base(bool with_bias) const;
  BlockMatrix all_as() const;
  BlockMatrix all_bs(bool is_scaled) const;
  Dropout dropout_of(const StackedLayer& layer) const;
  Tensor dropped(const Dropout& dropout) const {
    return dropout.apply(x_.indices.defined() ? x_.matrix.index_select(0, x_.indices) : x_.matrix);
  }
  void project_dropped(const Tensor& kept);
  void backward_dropped(const Tensor& y_grad, const Tensor& low_grad, const Tensor& x_grad) const;
  void add_magnitude_gradients(const Tensor& y_grad) const;

  FusedLinear& linear_;
  Input input_;
  const WeightSource& weights_;
  Rows x_;
  bool drops_;
  bool has_dora_;
  Tensor low_;  // [rows, all ranks]
  Tensor y_;    // For DoRA without dropout: y less the bias.
  int64_t y_version_ = 0;
  Tensors unscaled_;  // With it, by part: x' Wᵀ + low Bᵀ.
};

BlockMatrix FusedLinear::Call::base(bool with_bias) const {
  BlockMatrix matrix;
  for (const auto& [layer, first_column, first_rank] : linear_.parts_) {
    matrix.add({scaled(layer.weight(weights_), drops_ ? Tensor() : layer.dora.scales), first_column, 0,
                with_bias ? layer.bias(weights_) : std::nullopt});
  }
  DenseWeights::Copy* const copy = linear_.dense_;
  const Compute& compute = linear_.compute_;
  if (copy == nullptr || (!copy->lasts() && reads_packed(x_.count(), compute.device.is_cpu(), compute.dtype)))
    return matrix;
  const auto dora =
      std::ranges::find_if(linear_.parts_, [](const Part& part) { return part.layer.is_dora(); });
  using Scaling = DenseWeights::Copy::Scaling;
  matrix.kept = copy->of(
      matrix, has_dora_ && !drops_ ? Scaling{&linear_, dora->layer.dora.version} : Scaling(), compute);
  return matrix;
}

BlockMatrix FusedLinear::Call::all_as() const {
  BlockMatrix matrix;
  for (const RunOfAs& run : linear_.runs_)
    matrix.add_below(scaled(dense_matrix(run.a.values()), {}, run.scale));
  return matrix;
}

BlockMatrix FusedLinear::Call::all_bs(bool is_scaled) const {
  BlockMatrix matrix{.rows = linear_.width_};
  for (const auto& [layer, first_column, first_rank] : linear_.parts_) {
    if (layer.b)
      matrix.add({scaled(dense_matrix(layer.b.values()), is_scaled ? layer.dora.scales : Tensor()),
                  first_column, first_rank});
  }
  return matrix;
}

Dropout FusedLinear::Call::dropout_of(const StackedLayer& layer) const {
  if (!layer.dropout_keys.defined()) return {input_.keys, layer.dropout_key, layer.dropout()};
  return {input_.keys ^ by_row(layer.dropout_keys), 0, layer.dropout()};
}

// Each layer has a mask of its own.
void FusedLinear::Call::project_dropped(const Tensor& kept) {
  low_ = at::empty({x_.count(), linear_.rank_}, input_.x.options());
  for (const Part& part : linear_.parts_) {
    const StackedLayer& layer = part.layer;
    Tensor& unscaled = unscaled_.emplace_back();
    if (!layer.a) continue;
    const Rows x{dropped(dropout_of(layer))};
    const BlockMatrix a = scaled_a(layer);
    matmul({x, &a}).run_into(part.ranks(low_));
    if (!layer.is_dora()) continue;
    BlockMatrix weight = BlockMatrix::of(layer.weight(weights_));
    if (kept.defined()) weight.kept = kept.narrow(0, part.first_column, layer.width());
    const BlockMatrix b = BlockMatrix::of(dense_matrix(layer.b.values()));
    unscaled = matmul({x, &weight}, {{part.ranks(low_)}, &b}).run();
  }
}

Tensor FusedLinear::Call::forward(bool for_backward, LinearOutput output) {
  const bool keeps_y = for_backward && has_dora_ && !drops_;
  const BlockMatrix weight = base(/*with_bias=*/!keeps_y);
  if (drops_) {
    project_dropped(weight.kept);
  } else if (linear_.rank_ > 0) {
    const BlockMatrix as = all_as();
    low_ = matmul({x_, &as}).run();
  }
  if (output == LinearOutput::kUnread && !keeps_y)
    return at::empty({x_.count(), linear_.width_}, input_.x.options());

  const BlockMatrix bs = all_bs(/*is_scaled=*/!drops_);
  Tensor y = matmul({x_, &weight}, {{low_}, linear_.rank_ > 0 ? &bs : nullptr}).run();
  for (size_t i = 0; i < unscaled_.size(); ++i) {
    const Part& part = linear_.parts_[i];
    if (part.layer.is_dora()) part.columns(y).addcmul_(unscaled_[i], by_row(part.layer.dora.narrow_excess));
  }
  if (!keeps_y) return y;
  y_ = y;
  y_version_ = y._version();
  Tensors biases;
  for (const Part& part : linear_.parts_) {
    if (const std::string& bias = part.layer.bias_name(); !bias.empty())
      biases.push_back(weights_.weight(bias).dense(linear_.compute_).flatten());
  }
  if (!biases.empty()) return y + at::cat(biases);
  return output == LinearOutput::kOverwritten ? y.clone() : y;
}

void FusedLinear::Call::backward_dropped(const Tensor& y_grad, const Tensor& low_grad,
                                         const Tensor& x_grad) const {
  for (const Part& part : linear_.parts_) {
    const StackedLayer& layer = part.layer;
    if (!layer.a) continue;
    const Dropout dropout = dropout_of(layer);
    const Rows own_grad{part.ranks(low_grad)};
    add_outer_products({{{own_grad, {dropped(dropout)}, layer.a.gradients(), layer.scale()}}},
                       input_.sorted.offsets);
    const BlockMatrix a = scaled_a(layer);
    const BlockMatrix excess = BlockMatrix::of(scaled(layer.weight(weights_), layer.dora.excess));
    dropout.add_to(x_grad, layer.is_dora() ? matmul_back({{part.columns(y_grad)}, &excess}, {own_grad, &a})
                                           : matmul_back({own_grad, &a}));
  }
}

// The norms are held constant, so a magnitude's derivative is (x' Wᵀ + low Bᵀ) / norm.
void FusedLinear::Call::add_magnitude_gradients(const Tensor& y_grad) const {
  const Tensor& offsets = input_.sorted.offsets;
  ensure(drops_ || y_._version() == y_version_, "an output that is kept is not overwritten");
  const Tensor scaled_dots = drops_ ? Tensor() : column_dots(y_grad, y_, offsets);
  Tensors gradients;
  Tensors dots;
  Tensors divisors;
  for (size_t i = 0; i < linear_.parts_.size(); ++i) {
    const Part& part = linear_.parts_[i];
    if (!part.layer.is_dora()) continue;
    gradients.push_back(part.layer.magnitude.gradients());
    dots.push_back(drops_ ? column_dots(part.columns(y_grad), unscaled_[i], offsets)
                          : part.columns(scaled_dots));
    divisors.push_back(drops_ ? part.layer.dora.norms : part.layer.dora.scaled_norms);
  }
  at::_foreach_addcdiv_(gradients, dots, divisors);
}

Tensor FusedLinear::Call::backward(const Tensor& y_grad) const {
  const BlockMatrix weight = base(/*with_bias=*/false);
  const BlockMatrix as = all_as();
  const BlockMatrix bs = all_bs(/*is_scaled=*/true);
  const Tensor low_grad = linear_.rank_ > 0 ? matmul_back({{y_grad}, &bs}) : Tensor();
  std::vector<OuterProduct> products;
  for (const Part& part : linear_.parts_) {
    const StackedLayer& layer = part.layer;
    if (layer.b)
      products.push_back(
          {{part.columns(y_grad)}, {part.ranks(low_)}, layer.b.gradients(), 1, layer.dora.scales});
  }
  for (const auto& [a, scale, first_rank] : linear_.runs_) {
    if (!drops_)
      products.push_back({{low_grad.narrow(1, first_rank, a.values().size(1))}, x_, a.gradients(), scale});
  }
  add_outer_products(products, input_.sorted.offsets);
  if (has_dora_) add_magnitude_gradients(y_grad);

  Tensor x_grad =
      matmul_back({{y_grad}, &weight}, {{low_grad}, linear_.rank_ > 0 && !drops_ ? &as : nullptr});
  if (drops_) backward_dropped(y_grad, low_grad, x_grad);
  return input_.is_by_token ? input_.sorted.sum_by_token(x_grad) : x_grad;
}

std::unique_ptr<FusedLinear> FusedLinear::of(std::span<const std::vector<LinearLayer>* const> by_expert,
                                             const WeightSource& weights, const Compute& compute) {
  auto fused = std::make_unique<FusedLinear>();
  fused->compute_ = compute;
  const std::vector<LinearLayer>& first = *by_expert.front();
  for (size_t i = 0; i < first.size(); ++i) {
    std::vector<const LinearLayer*> layers(by_expert.size());
    std::ranges::transform(by_expert, layers.begin(), [&](const auto* expert) { return &expert->at(i); });
    const std::optional<StackedLayer> layer = StackedLayer::of(layers, weights, compute);
    if (!layer || first[i].bias.empty() != first.front().bias.empty()) return nullptr;
    fused->parts_.push_back({*layer, fused->width_, fused->rank_});
    if (layer->a) {
      std::vector<RunOfAs>& runs = fused->runs_;
      const auto longer =
          !runs.empty() && runs.back().scale == layer->scale() ? runs.back().a.above(layer->a) : std::nullopt;
      if (longer) {
        runs.back().a = *longer;
      } else {
        runs.push_back({layer->a, layer->scale(), fused->rank_});
      }
    }
    fused->width_ += layer->width();
    fused->rank_ += layer->rank();
  }
  return fused;
}

void FusedLinear::keep_weights(const WeightSource& weights, DenseWeights& store) {
  const auto is_dense = [&](const Part& part) {
    return part.layer.weight(weights).encoding == kernels::Encoding::kDense;
  };
  if (std::ranges::all_of(parts_, is_dense)) return;
  const StackedLayer& first = parts_.front().layer;
  dense_ = &store.reserve(first.weight_name(), width_, first.weight(weights).columns, rank_, compute_);
}

Tensor FusedLinear::forward(const Input& input, const WeightSource& weights, LinearOutput output) {
  const bool for_backward = wants_gradient();
  return record({input.x}, [&](const Tensors& inputs) {
    for (Part& part : parts_) part.layer.update_dora(weights, compute_);
    Call call(*this, {inputs[0], input.keys, input.sorted, input.is_by_token}, weights);
    const Tensor y = call.forward(for_backward, output);
    if (!for_backward) return Differentiable{{y}};
    if (rank_ == 0) call.forget_input();
    return Differentiable{
        {y}, [call = std::move(call)](const Tensors& grads) { return Tensors{call.backward(grads[0])}; }};
  })[0];
}

}  // namespace peftrun
