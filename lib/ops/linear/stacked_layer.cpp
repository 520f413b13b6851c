#include "ops/linear/stacked_layer.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/stack.h>

#include <algorithm>
#include <utility>

#include "kernels/api/dora_scales.hpp"
#include "ops/linear/block_matmul.hpp"

namespace peftrun {
namespace {

// From each expert's tensor to the next one's. Unset unless that is even, and they are alike.
std::optional<int64_t> distance_in_bytes(std::span<const LinearLayer* const> by_expert,
                                         std::string LinearLayer::* name, const WeightSource& weights) {
  const auto lacks = [&](const LinearLayer* layer) { return (layer->*name).empty(); };
  if (std::ranges::all_of(by_expert, lacks)) return 0;
  if (std::ranges::any_of(by_expert, lacks)) return std::nullopt;
  const PackedWeight first = weights.weight(by_expert.front()->*name);
  int64_t distance = 0;
  for (int64_t expert = 1; expert < std::ssize(by_expert); ++expert) {
    const PackedWeight weight = weights.weight(by_expert[expert]->*name);
    const int64_t offset = static_cast<const std::byte*>(weight.matrix().codes) -
                           static_cast<const std::byte*>(first.matrix().codes);
    if (expert == 1) distance = offset;
    if (weight.format() != first.format() || offset != expert * distance) return std::nullopt;
  }
  return distance;
}

}  // namespace

std::optional<ParameterStack> ParameterStack::of(std::span<const Tensor> leaves) {
  const Tensor& first = leaves.front();
  const int64_t distance =
      leaves.size() > 1 ? leaves[1].storage_offset() - first.storage_offset() : first.numel();
  for (int64_t i = 0; i < std::ssize(leaves); ++i) {
    const Tensor& leaf = leaves[i];
    if (!leaf.defined() || !leaf.is_alias_of(first) || leaf.sizes() != first.sizes() ||
        !leaf.is_contiguous() || distance < first.numel() ||
        leaf.storage_offset() != first.storage_offset() + i * distance)
      return std::nullopt;
  }
  std::vector sizes = first.sizes().vec();
  std::vector strides = first.strides().vec();
  sizes.insert(sizes.begin(), std::ssize(leaves));
  strides.insert(strides.begin(), distance);
  ParameterStack stack;
  stack.first_ = first;
  stack.values_ = first.detach().as_strided(sizes, strides);
  return stack;
}

Tensor ParameterStack::gradients() const {
  return first_.grad().as_strided(values_.sizes(), values_.strides());
}

std::optional<ParameterStack> ParameterStack::above(const ParameterStack& next) const {
  const Tensor& lower = next.values_;
  if (!lower.is_alias_of(values_) ||
      lower.storage_offset() != values_.storage_offset() + values_[0].numel() ||
      (values_.size(0) > 1 && lower.stride(0) != values_.stride(0)))
    return std::nullopt;
  ParameterStack joined = *this;
  joined.values_ = values_.as_strided({values_.size(0), values_.size(1) + lower.size(1), values_.size(2)},
                                      values_.strides());
  return joined;
}

std::optional<StackedLayer> StackedLayer::of(std::span<const LinearLayer* const> by_expert,
                                             const WeightSource& weights, const Compute& compute) {
  const auto weight_bytes = distance_in_bytes(by_expert, &LinearLayer::weight, weights);
  const auto bias_bytes = distance_in_bytes(by_expert, &LinearLayer::bias, weights);
  const auto trains_bias = [](const LinearLayer* layer) { return bool{layer->bias_adapter}; };
  if (!weight_bytes || !bias_bytes || std::ranges::any_of(by_expert, trains_bias)) return std::nullopt;
  StackedLayer stacked;
  stacked.first_ = by_expert.front();
  stacked.width_ = weights.weight(stacked.first_->weight).format().rows;
  stacked.weight_bytes_ = *weight_bytes;
  stacked.bias_bytes_ = *bias_bytes;
  const auto is_adapted = [](const LinearLayer* layer) { return layer->adapter != nullptr; };
  if (std::ranges::any_of(by_expert, is_adapted) && !stacked.stack_adapters(by_expert, compute))
    return std::nullopt;
  return stacked;
}

bool StackedLayer::stack_adapters(std::span<const LinearLayer* const> by_expert, const Compute& compute) {
  std::vector<const LowRank*> loras;
  for (const LinearLayer* layer : by_expert) {
    const LowRank* lora =
        loras.emplace_back(layer->adapter != nullptr ? layer->adapter->low_rank() : nullptr);
    if (lora == nullptr || lora->scale != loras.front()->scale || lora->is_dora() != loras.front()->is_dora())
      return false;
  }
  lora_ = loras.front();
  const auto collect = [&](Tensor LowRank::* member) {
    std::vector<Tensor> tensors(loras.size());
    std::ranges::transform(loras, tensors.begin(), member);
    return tensors;
  };
  const auto stack = [&](Tensor LowRank::* member) {
    return ParameterStack::of(collect(member)).value_or(ParameterStack());
  };
  a = stack(&LowRank::a);
  b = stack(&LowRank::b);
  dropout_key = lora_->dropout_key;
  if (loras.size() > 1 && lora_->dropout > 0) {
    std::vector<uint64_t> keys(loras.size());
    std::ranges::transform(loras, keys.begin(), &LowRank::dropout_key);
    dropout_keys = upload(keys.data(), std::ssize(keys), at::kLong, compute.device);
  }
  if (!lora_->is_dora()) return a && b;
  magnitude = stack(&LowRank::magnitude);
  base_squares_ = at::stack(collect(&LowRank::base_squares));
  return a && b && magnitude && fuses_dora(compute.dtype, loras.size() > 1 && !first_->bias.empty());
}

kernels::PackedMatrix StackedLayer::weight(const WeightSource& weights) const {
  kernels::PackedMatrix matrix = weights.weight(first_->weight).matrix();
  matrix.expert_bytes = weight_bytes_;
  return matrix;
}

std::optional<kernels::PackedMatrix> StackedLayer::bias(const WeightSource& weights) const {
  if (first_->bias.empty()) return std::nullopt;
  kernels::PackedMatrix matrix = weights.weight(first_->bias).matrix();
  matrix.expert_bytes = bias_bytes_;
  return matrix;
}

// |W + sBA|² = |W|² + <B, 2s W Aᵀ + s² B (A Aᵀ)> for each row, without forming BA. |W|² dominates, so the
// matmuls can be of the compute type.
void StackedLayer::update_dora(const WeightSource& weights, const Compute& compute) {
  if (!is_dora() || std::exchange(dora.version, lora_->version) == lora_->version) return;
  const int64_t experts = a.values().size(0);
  const Tensor offsets =
      experts > 1 ? at::arange(0, (experts + 1) * rank(), rank(), compute.options(at::kInt)) : Tensor();
  const Rows a_rows{a.values().to(compute.dtype).flatten(0, 1)};
  const BlockMatrix a_matrix = BlockMatrix::of(dense_matrix(a.values()));
  const BlockMatrix w_matrix = BlockMatrix::of(scaled(weight(weights), {}, 2 * scale()));
  const BlockMatrix b_matrix = BlockMatrix::of(scaled(dense_matrix(b.values()), {}, scale() * scale()));
  const Tensor gram = BlockMatmul{{a_rows, &a_matrix}, {}, /*transposed=*/false, offsets}.run();
  const Tensor paired =
      BlockMatmul{{a_rows, &w_matrix}, {{gram}, &b_matrix}, /*transposed=*/false, offsets}.run();
  for (Tensor* result : {&dora.norms, &dora.scales, &dora.scaled_norms}) {
    if (!result->defined()) *result = at::empty({experts, width_}, compute.options(at::kFloat));
  }
  kernels_for(paired).run(kernels::DoraScales{.type = kernel_type(paired),
                                              .paired = paired.data_ptr(),
                                              .b = b.values().data_ptr<float>(),
                                              .b_stride = b.values().stride(0),
                                              .magnitudes = magnitude.values().data_ptr<float>(),
                                              .magnitude_stride = magnitude.values().stride(0),
                                              .base_squares = base_squares_.data_ptr<float>(),
                                              .experts = experts,
                                              .rank = rank(),
                                              .width = width_,
                                              .norms = dora.norms.data_ptr<float>(),
                                              .scales = dora.scales.data_ptr<float>(),
                                              .scaled_norms = dora.scaled_norms.data_ptr<float>()});
  if (dropout() == 0) return;
  dora.excess = dora.scales - 1;
  dora.narrow_excess = dora.excess.to(compute.dtype);
}

}  // namespace peftrun
