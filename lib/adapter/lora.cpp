#include "adapter/lora.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/empty.h>

#include <numbers>

#include "adapter/frozen_update.hpp"
#include "config/sections/adapter.hpp"
#include "core/random.hpp"
#include "kernels/api/dora_scales.hpp"
#include "ops/dropout.hpp"
#include "ops/matmul.hpp"
#include "ops/scale_columns.hpp"

namespace peftrun {
namespace {

class Lora final : public LinearTerm {
 public:
  Lora(const Change& change, double dropout, uint64_t dropout_key)
      : lora_{.a = change.at(Role::kA),
              .b = change.at(Role::kB),
              .magnitude = change.has(Role::kMagnitude) ? change.at(Role::kMagnitude) : Tensor(),
              .scale = lora_scale(change),
              .dropout = static_cast<float>(dropout),
              .dropout_key = dropout_key} {}

  const LowRank* low_rank() const override { return &lora_; }
  bool reads_weight() const override { return is_dora(); }
  void measure_base(const Tensor& weight, bool is_new) override;
  void parameters_changed() override {
    derived_ = {};
    ++lora_.version;
  }
  bool rescales_base(const AdapterInput& input) const override;
  Backward forward(const AdapterInput& input, const Tensor& y) override;
  Tensor reference(const AdapterInput& input, const Tensor& y) const override;

 private:
  // What follows from the parameters, so is computed once a step.
  struct Derived {
    Tensor a;  // In the compute type.
    Tensor b;
    Tensor norms;  // Float32 [out], for DoRA.
    Tensor row_scale;
  };

  bool is_dora() const { return lora_.is_dora(); }
  Dropout dropout_for(const AdapterInput& input) const {
    return {input.token_keys, lora_.dropout_key, lora_.dropout};
  }
  void derive(const AdapterInput& input);
  Tensor row_norms(const AdapterInput& input) const;
  // `update_grad` is the gradient of s x' Aᵀ Bᵀ. Adds to A's and B's gradients, and returns that of x' Aᵀ.
  Tensor backward_low_rank(const Tensor& update_grad, const Tensor& dropped, const Tensor& low) const;
  Backward forward_lora(const AdapterInput& input, const Tensor& y) const;
  Backward forward_dora(const AdapterInput& input, const Tensor& y) const;

  LowRank lora_;
  Derived derived_;
};

void Lora::measure_base(const Tensor& weight, bool is_new) {
  if (!is_dora()) return;
  lora_.base_squares = weight.square().sum(1);
  if (is_new) lora_.magnitude.detach().copy_(dora_norms(lora_.base_squares));
}

// |W + sBA|² = |W|² + 2s <B, W Aᵀ> + s² <B, B (A Aᵀ)> for each row, without forming BA.
Tensor Lora::row_norms(const AdapterInput& input) const {
  const Tensor paired = gemm(input.weight.to(at::kFloat), lora_.a.t());
  if (const RowUpdate* frozen = input.frozen) {  // W stands for row_scale (W + b a).
    if (frozen->a.defined()) add_gemm(paired, frozen->b, gemm(frozen->a, lora_.a.t()));
    if (frozen->row_scale.defined()) paired.mul_(frozen->row_scale.unsqueeze(1));
  }
  paired.mul_(2 * lora_.scale);
  add_gemm(paired, lora_.b, gemm(lora_.a, lora_.a.t()), lora_.scale * lora_.scale);
  return dora_norms(paired.mul_(lora_.b).sum(1).add_(lora_.base_squares));
}

void Lora::derive(const AdapterInput& input) {
  if (derived_.a.defined()) return;
  derived_ = {lora_.a.detach().to(input.x.scalar_type()), lora_.b.detach().to(input.x.scalar_type())};
  if (!is_dora()) return;
  derived_.norms = row_norms(input);
  derived_.row_scale = lora_.magnitude / derived_.norms;
}

bool Lora::rescales_base(const AdapterInput& input) const {
  return is_dora() && !dropout_for(input).is_active();
}

LinearAdapter::Backward Lora::forward(const AdapterInput& input, const Tensor& y) {
  derive(input);
  return is_dora() ? forward_dora(input, y) : forward_lora(input, y);
}

Tensor Lora::backward_low_rank(const Tensor& update_grad, const Tensor& dropped, const Tensor& low) const {
  Tensor low_grad = gemm(update_grad, derived_.b).mul_(lora_.scale);
  add_gemm(lora_.b.grad(), update_grad.t(), low, lora_.scale);
  add_gemm(lora_.a.grad(), low_grad.t(), dropped);
  return low_grad;
}

LinearAdapter::Backward Lora::forward_lora(const AdapterInput& input, const Tensor& y) const {
  const Dropout dropout = dropout_for(input);
  const Tensor low = gemm(dropout.apply(input.x), derived_.a.t());
  add_gemm(y, low, derived_.b.t(), lora_.scale);
  return [this, dropout, low, x = input.x](const AdapterGradients& grads) {
    const Tensor low_grad = backward_low_rank(grads.y_grad, dropout.apply(x), low);
    if (dropout.is_active()) {
      dropout.add_to(grads.x_grad, gemm(low_grad, derived_.a));
    } else {
      add_gemm(grads.x_grad, low_grad, derived_.a);
    }
  };
}

LinearAdapter::Backward Lora::forward_dora(const AdapterInput& input, const Tensor& y) const {
  const Dropout dropout = dropout_for(input);
  const Tensor dropped = dropout.apply(input.x);
  const Tensor low = gemm(dropped, derived_.a.t());
  // `scaled` becomes g (x' Wᵀ + s x' Aᵀ Bᵀ). Without dropout that is all of y; with it, it costs a second
  // GEMM.
  const Tensor scaled = dropout.is_active() ? updated_matmul(dropped, input.weight, input.frozen) : y;
  if (dropout.is_active()) y.sub_(scaled);
  add_gemm(scaled, low, derived_.b.t(), lora_.scale);
  const Tensor unscaled = scale_columns(scaled, derived_.row_scale, input.for_backward);
  if (dropout.is_active()) y.add_(scaled);

  return [this, dropout, low, unscaled, x = input.x, frozen = input.frozen](const AdapterGradients& grads) {
    const Tensor y_grad = dropout.is_active() ? grads.y_grad.contiguous() : grads.y_grad;
    const Tensor unscaled_grad =
        dropout.is_active() ? at::empty(y_grad.sizes(), y_grad.options()) : grads.base_grad;
    lora_.magnitude.grad().addcdiv_(
        scale_columns_backward(y_grad, unscaled, derived_.row_scale, unscaled_grad), derived_.norms);
    const Tensor low_grad = backward_low_rank(unscaled_grad, dropout.apply(x), low);
    if (dropout.is_active()) {
      const Tensor dropped_grad = gemm(low_grad, derived_.a);
      unscaled_grad.sub_(y_grad);
      if (frozen != nullptr) apply_to_gradient(*frozen, unscaled_grad, dropped_grad);
      add_gemm(dropped_grad, unscaled_grad, grads.weight.to(y_grad.scalar_type()));
      dropout.add_to(grads.x_grad, dropped_grad);
    } else {
      add_gemm(grads.x_grad, low_grad, derived_.a);
    }
  };
}

Tensor Lora::reference(const AdapterInput& input, const Tensor& y) const {
  const at::ScalarType dtype = y.scalar_type();
  const Tensor dropped = dropout_for(input).reference(input.x);
  const Tensor update = dropped.mm(lora_.a.to(dtype).t()).mm(lora_.b.to(dtype).t()) * lora_.scale;
  if (!is_dora()) return y + update;
  const Tensor adapted = input.weight.to(at::kFloat) + lora_.b.mm(lora_.a).detach() * lora_.scale;
  const Tensor row_scale = lora_.magnitude / dora_norms(adapted.square().sum(1));
  return (y + (row_scale - 1) * dropped.mm(input.weight.to(dtype).t()) + row_scale * update).to(dtype);
}

// Element i is draw(its own key), so the values depend on nothing but `key`.
LazyTensor drawn(int64_t rows, int64_t columns, uint64_t key, const std::function<double(uint64_t)>& draw) {
  return {"a new tensor", {rows, columns}, at::kFloat, [=](int64_t first, int64_t count) {
            std::vector<float> values(count * columns);
            for (size_t i = 0; i < values.size(); ++i)
              values[i] = static_cast<float>(draw(derive_key(key, first * columns + i)));
            return upload(values, at::kCPU).view({count, columns});
          }};
}

double normal_draw(uint64_t key) {
  return std::sqrt(-2 * std::log(1 - uniform_draw(key))) *
         std::cos(2 * std::numbers::pi * uniform_draw(mix_bits(key)));
}

// As in PEFT: A is uniform in ±1/sqrt(in) and B is zero, but for the embedding A is zero and B is normal.
LazyChange start_lora(const Module& module, const AdapterConfig& config, uint64_t key) {
  LazyChange change{.alpha = config.alpha, .rslora = config.rslora};
  if (module.kind == Module::Kind::kEmbedding) {
    change.tensors = {{Role::kA, LazyTensor::filled({config.rank, module.in}, 0)},
                      {Role::kB, drawn(module.out, config.rank, key, normal_draw)}};
  } else {
    const double bound = 1 / std::sqrt(static_cast<double>(module.in));
    const auto uniform = [bound](uint64_t element) { return (2 * uniform_draw(element) - 1) * bound; };
    change.tensors = {{Role::kA, drawn(config.rank, module.in, key, uniform)},
                      {Role::kB, LazyTensor::filled({module.out, config.rank}, 0)}};
  }
  return change;
}

// The magnitudes are left at 0, until the weights have been measured.
LazyChange start_dora(const Module& module, const AdapterConfig& config, uint64_t key) {
  LazyChange change = start_lora(module, config, key);
  change.tensors[Role::kMagnitude] = LazyTensor::filled({module.out}, 0);
  return change;
}

RowUpdate lora_update(const Change& change, const Tensor& weight, int64_t first) {
  RowUpdate update{change.at(Role::kA),
                   change.at(Role::kB).narrow(0, first, weight.size(0)) * lora_scale(change)};
  if (change.has(Role::kMagnitude)) {
    const Tensor norms = dora_norms(update.apply(weight).detach().square().sum(1));
    update.row_scale = change.at(Role::kMagnitude).narrow(0, first, weight.size(0)) / norms;
  }
  return update;
}

Tensor lora_bias(const Change& change, const Tensor& bias) {
  if (!change.has(Role::kBBias)) return bias;
  const Tensor added = change.at(Role::kBBias) * lora_scale(change);
  return bias.defined() ? bias + added : added;
}

std::unique_ptr<LinearTerm> make_lora(const Change& change, double dropout, uint64_t dropout_key) {
  return std::make_unique<Lora>(change, dropout, dropout_key);
}

}  // namespace

extern const AdapterKind kLoraKind{.type = AdapterType::kLora,
                                   .name = "lora",
                                   .title = "LoRA",
                                   .peft_type = "LORA",
                                   .marker = Role::kA,
                                   .has_rank = true,
                                   .start = start_lora,
                                   .update = lora_update,
                                   .bias = lora_bias,
                                   .term = make_lora};

// LoRA's functions act on a magnitude where there is one.
extern const AdapterKind kDoraKind{.type = AdapterType::kDora,
                                   .name = "dora",
                                   .title = "DoRA",
                                   .peft_type = "LORA",
                                   .marker = Role::kMagnitude,
                                   .has_rank = true,
                                   .start = start_dora,
                                   .update = lora_update,
                                   .bias = lora_bias,
                                   .term = make_lora};

Tensor dora_norms(const Tensor& squares) { return squares.clamp_min(kernels::kSmallestDoraSquare).sqrt(); }

Tensor add_embedding_update(const Change& change, const Tensor& rows, int64_t first) {
  if (!change.has(Role::kA)) return rows;
  return rows.addmm(change.at(Role::kA).narrow(1, first, rows.size(0)).t(), change.at(Role::kB).t(), 1,
                    lora_scale(change));
}

}  // namespace peftrun
