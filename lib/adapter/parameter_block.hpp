#pragma once

#include <array>
#include <vector>

#include "adapter/change.hpp"

namespace peftrun {

// How the optimizer treats a parameter.
enum class ParameterGroup {
  kPlain,
  kBoosted,    // LoRA+ multiplies its learning rate.
  kUndecayed,  // Biases, norm weights and scales, for which zero is not the neutral value or decay is not
               // usual.
};

constexpr size_t kParameterGroups = 3;

ParameterGroup group_of(Role role, const Module& module);

// The trainable tensors of one block: float32, whole on every rank, and views of one flat buffer.
struct ParameterBlock {
  struct Request {
    LazyTensor initial;
    ParameterGroup group;
    Tensor* leaf;  // Where the parameter is wanted.
  };
  struct Parameter {
    Tensor value;
    int64_t offset = 0;
  };

  Tensor flat;  // Empty for a block with no adapter. Padding is zero and stays so.
  std::array<int64_t, kParameterGroups> group_ends{};
  std::vector<Parameter> parameters;
  Tensor
      frozen;  // Bool, like `flat`: the values that the optimizer leaves alone. Undefined if there are none.

  // The flat buffer divides into `parts` equal parts.
  static ParameterBlock allocate(const std::vector<Request>& requests, int parts, at::Device device);

  // `part` is a view of one of the parameters.
  void freeze(const Tensor& part);

  // Makes every parameter's grad() a view of `gradients`, which is laid out like `flat`.
  void bind_gradients(const Tensor& gradients) const;
};

}  // namespace peftrun
