#include "adapter/parameter_block.hpp"

#include <ATen/ops/zeros.h>

#include "core/units.hpp"

namespace peftrun {
namespace {

constexpr int64_t kAlignment = 16;  // In floats: a cache line.

}  // namespace

ParameterGroup group_of(Role role, const Module& module) {
  if (role == Role::kB || role == Role::kMagnitude) return ParameterGroup::kBoosted;  // As in PEFT's LoRA+.
  const bool is_matrix =
      role == Role::kA || role == Role::kRows || (role == Role::kSaved && module.kind != Module::Kind::kNorm);
  return is_matrix ? ParameterGroup::kPlain : ParameterGroup::kUndecayed;
}

ParameterBlock ParameterBlock::allocate(const std::vector<Request>& requests, int parts, at::Device device) {
  ParameterBlock block{.parameters = std::vector<Parameter>(requests.size())};
  int64_t size = 0;
  for (size_t group = 0; group < kParameterGroups; ++group) {
    for (size_t i = 0; i < requests.size(); ++i) {
      if (requests[i].group != static_cast<ParameterGroup>(group)) continue;
      block.parameters[i].offset = size;
      size += round_up(c10::multiply_integers(requests[i].initial.shape), kAlignment);
    }
    block.group_ends.at(group) = size;
  }
  block.flat = at::zeros({round_up(size, kAlignment * parts)}, at::TensorOptions(device).dtype(at::kFloat));
  for (size_t i = 0; i < requests.size(); ++i) {
    const LazyTensor& initial = requests[i].initial;
    const Tensor values =
        block.flat.narrow(0, block.parameters[i].offset, c10::multiply_integers(initial.shape))
            .view(initial.shape);
    initial.for_each_slab(
        [&](int64_t first, const Tensor& rows) { values.narrow(0, first, rows.size(0)).copy_(rows); });
    *requests[i].leaf = block.parameters[i].value = values.detach().requires_grad_();
  }
  return block;
}

void ParameterBlock::freeze(const Tensor& part) {
  if (!frozen.defined()) frozen = flat.new_zeros(flat.sizes(), at::kBool);
  frozen.as_strided(part.sizes(), part.strides(), part.storage_offset()).fill_(true);
}

void ParameterBlock::bind_gradients(const Tensor& gradients) const {
  for (const auto& [value, offset] : parameters)
    value.mutable_grad() = gradients.narrow(0, offset, value.numel()).view(value.sizes());
}

}  // namespace peftrun
