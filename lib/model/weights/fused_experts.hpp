#pragma once

#include <string>
#include <vector>

#include "model/model_spec.hpp"

namespace peftrun {

// A tensor in which transformers holds one projection of all of a block's experts, or its biases.
struct FusedExperts {
  std::string name;  // "model.layers.0.mlp.experts.gate_up_proj"
  bool is_bias = false;
  bool is_transposed = false;  // [experts, in, out], not [experts, out, in].
  int64_t experts = 0;
  Modules modules;  // In its order: expert by expert, gate before up.

  std::vector<int64_t> shape() const;
  int64_t modules_per_expert() const { return std::ssize(modules) / experts; }
  // The name of a module's own part.
  std::string part_name(const Module& module) const { return is_bias ? module.bias() : module.weight(); }
};

std::vector<FusedExperts> fused_experts_of(const Block& block, const ModelSpec& spec);

}  // namespace peftrun
