#pragma once

#include <optional>
#include <span>

#include "ops/linear/block_matrix.hpp"
#include "ops/linear/linear.hpp"

namespace peftrun {

// Fused DoRA scales the weights by g, and a small g would underflow float16. It also keeps its output apart
// from the bias, for which experts have no kernel.
inline bool fuses_dora(at::ScalarType dtype, bool has_experts_with_bias) {
  return dtype != at::kHalf && !has_experts_with_bias;
}

// Tensors of one shape that lie at even distances in a buffer, seen as one: [experts, ...].
class ParameterStack {
 public:
  ParameterStack() = default;
  // Unset if they do not lie so.
  static std::optional<ParameterStack> of(std::span<const Tensor> leaves);

  explicit operator bool() const { return values_.defined(); }
  const Tensor& values() const { return values_; }
  // Gradients are laid out as their parameters are.
  Tensor gradients() const;

  // These matrices with those of `next` as further rows, if that is where they lie.
  std::optional<ParameterStack> above(const ParameterStack& next) const;

 private:
  Tensor first_;
  Tensor values_;
};

// The same linear layer of all experts, or one layer, with a LoRA or DoRA if it has one.
class StackedLayer {
 public:
  // Unset for any other adapter, a trained bias, or experts that differ. The layers must outlive it.
  static std::optional<StackedLayer> of(std::span<const LinearLayer* const> by_expert,
                                        const WeightSource& weights, const Compute& compute);

  int64_t width() const { return width_; }
  int64_t rank() const { return a ? a.values().size(1) : 0; }
  bool is_dora() const { return bool{magnitude}; }
  double scale() const { return lora_->scale; }
  float dropout() const { return lora_ != nullptr ? lora_->dropout : 0; }

  const std::string& weight_name() const { return first_->weight; }
  const std::string& bias_name() const { return first_->bias; }

  kernels::PackedMatrix weight(const WeightSource& weights) const;
  std::optional<kernels::PackedMatrix> bias(const WeightSource& weights) const;

  // Makes `dora` follow the parameters, which costs something once a step.
  void update_dora(const WeightSource& weights, const Compute& compute);

  ParameterStack a;
  ParameterStack b;
  ParameterStack magnitude;
  Tensor dropout_keys;  // Int64 [experts], where there are several and they drop.
  uint64_t dropout_key = 0;

  // [experts, out], as kernels::DoraScales gives them.
  struct {
    Tensor norms;
    Tensor scales;  // g
    Tensor scaled_norms;
    Tensor excess;         // Where there is dropout: g - 1,
    Tensor narrow_excess;  // and that in the compute type.
    int64_t version = -1;  // Of the parameters.
  } dora;

 private:
  bool stack_adapters(std::span<const LinearLayer* const> by_expert, const Compute& compute);

  const LinearLayer* first_ = nullptr;
  const LowRank* lora_ = nullptr;
  int64_t width_ = 0;
  int64_t weight_bytes_ = 0;  // From one expert's to the next one's.
  int64_t bias_bytes_ = 0;
  Tensor base_squares_;
};

}  // namespace peftrun
