#include "model/weights/fused_experts.hpp"

#include <map>

#include "model/weights/expert_paths.hpp"

namespace peftrun {

std::vector<int64_t> FusedExperts::shape() const {
  const int64_t out = modules_per_expert() * modules.front().out;
  const int64_t in = modules.front().in;
  if (is_bias) return {experts, out};
  return is_transposed ? std::vector{experts, in, out} : std::vector{experts, out, in};
}

std::vector<FusedExperts> fused_experts_of(const Block& block, const ModelSpec& spec) {
  std::map<std::string, Modules> by_name;
  for (const Module& module : block.modules()) {
    if (module.part == Module::Part::kExpert) by_name[fused_parameter(module.path).value()].push_back(module);
  }
  std::vector<FusedExperts> tensors;
  for (const auto& [name, modules] : by_name) {
    tensors.push_back({.name = name,
                       .is_transposed = spec.family->transposed_experts,
                       .experts = spec.experts,
                       .modules = modules});
    if (modules.front().has_bias)
      tensors.push_back(
          {.name = name + "_bias", .is_bias = true, .experts = spec.experts, .modules = modules});
  }
  return tensors;
}

}  // namespace peftrun
