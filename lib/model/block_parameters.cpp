#include "model/block_parameters.hpp"

#include <fmt/format.h>

#include <numeric>

namespace peftrun {

BlockParameters::Handle BlockParameters::linears(const LayerNames& names, int64_t in,
                                                 std::vector<int64_t> outs, Module::Part part,
                                                 const Bias& bias) {
  if (names.size() == 1) outs = {std::reduce(outs.begin(), outs.end())};
  Modules& group = groups_.emplace_back();
  for (size_t i = 0; i < names.size(); ++i) {
    group.push_back({.path = fmt::format("{}.{}", path_, names[i]),
                     .layer = layer_,
                     .in = in,
                     .out = outs.at(i),
                     .has_bias = bias.is_present,
                     .bias_key = bias.key,
                     .part = part});
  }
  return {groups_.size() - 1};
}

BlockParameters::Handle BlockParameters::norm(std::string_view name, int64_t width) {
  groups_.push_back({norms_.module(fmt::format("{}.{}", path_, name), layer_, width)});
  return {groups_.size() - 1};
}

void BlockParameters::enable_bias(std::string_view key) {
  for (Modules& group : groups_) {
    for (Module& module : group) module.has_bias |= module.bias_key == key;
  }
}

}  // namespace peftrun
