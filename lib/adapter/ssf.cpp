// SSF (Lian et al., arXiv 2210.08823): y' = scale y + shift, for each output feature of a linear layer or a
// norm.

#include <ATen/TensorOperators.h>

#include "adapter/kinds.hpp"
#include "config/sections/adapter.hpp"
#include "ops/scale_columns.hpp"

namespace peftrun {
namespace {

class Ssf final : public LinearTerm {
 public:
  explicit Ssf(Tensor scale) : scale_(std::move(scale)) {}

  bool rescales_base(const AdapterInput& /*input*/) const override { return true; }

  Backward forward(const AdapterInput& input, const Tensor& y) override {
    return [this, unscaled = scale_columns(y, scale_, input.for_backward)](const AdapterGradients& grads) {
      scale_.grad().add_(scale_columns_backward(grads.y_grad, unscaled, scale_, grads.base_grad));
    };
  }

  Tensor reference(const AdapterInput& /*input*/, const Tensor& y) const override {
    return (y * scale_).to(y.scalar_type());
  }

 private:
  Tensor scale_;
};

LazyChange start_ssf(const Module& module, const AdapterConfig& /*config*/, uint64_t /*key*/) {
  LazyChange change{{{Role::kScale, LazyTensor::filled({module.out}, 1)}}};
  // A shift that the merged model could not hold would be lost.
  if (module.can_have_bias()) change.tensors[Role::kShift] = LazyTensor::filled({module.out}, 0);
  return change;
}

RowUpdate ssf_update(const Change& change, const Tensor& weight, int64_t first) {
  return {.row_scale = change.at(Role::kScale).narrow(0, first, weight.size(0))};
}

Tensor ssf_bias(const Change& change, const Tensor& bias) {
  Tensor scaled = bias.defined() ? bias * change.at(Role::kScale) : bias;
  if (!change.has(Role::kShift)) return scaled;
  return scaled.defined() ? scaled + change.at(Role::kShift) : change.at(Role::kShift);
}

std::unique_ptr<LinearTerm> make_ssf(const Change& change, double /*dropout*/, uint64_t /*dropout_key*/) {
  return std::make_unique<Ssf>(change.at(Role::kScale));
}

}  // namespace

extern const AdapterKind kSsfKind{
    .type = AdapterType::kSsf,
    .name = "ssf",
    .title = "SSF",
    .peft_type = "SSF",
    .marker = Role::kScale,
    .has_rank = false,
    .notice = "neither PEFT nor vLLM loads SSF, so serving it takes `peftrun merge` or output.merged",
    .start = start_ssf,
    .update = ssf_update,
    .bias = ssf_bias,
    .term = make_ssf};

}  // namespace peftrun
