#include "model/block_parameters.hpp"

#include <fmt/format.h>

#include <numeric>

namespace peftrun {

std::string BlockParameters::path_of(std::string_view name) const {
  return name.starts_with('/') ? std::string(name.substr(1)) : fmt::format("{}.{}", path_, name);
}

BlockParameters::Handle BlockParameters::linears(const LayerNames& names, int64_t in,
                                                 std::vector<int64_t> outs, Module::Part part,
                                                 const Bias& bias) {
  if (names.size() == 1) outs = {std::reduce(outs.begin(), outs.end())};
  Modules& group = groups_.emplace_back();
  for (size_t i = 0; i < names.size(); ++i) {
    group.push_back({.path = path_of(names[i]),
                     .layer = layer_,
                     .in = in,
                     .out = outs.at(i),
                     .has_bias = bias.is_present,
                     .bias_key = bias.key,
                     .part = part});
  }
  return {groups_.size() - 1};
}

BlockParameters::Handle BlockParameters::norm(std::string_view name, int64_t width, const NormStyle& style) {
  groups_.push_back({style.module(path_of(name), layer_, width)});
  return {groups_.size() - 1};
}

BlockParameters::Handle BlockParameters::stream_norm(std::string_view name, int64_t streams, int64_t width) {
  NormStyle style = norms_;
  style.groups = streams;
  return norm(name, streams * width, style);
}

BlockParameters::Handle BlockParameters::tensor(std::string_view name, std::vector<int64_t> shape) {
  groups_.push_back({{.path = path_of(name),
                      .kind = Module::Kind::kTensor,
                      .layer = layer_,
                      .keep_float32 = true,
                      .shape = std::move(shape)}});
  return {groups_.size() - 1};
}

void BlockParameters::keep_float32(Handle layers) {
  for (Module& module : groups_[layers.index]) module.keep_float32 = true;
}

void BlockParameters::detach(Handle modules) {
  for (Module& module : groups_[modules.index]) module.gets_gradient = false;
}

void BlockParameters::enable_bias(std::string_view key) {
  for (Modules& group : groups_) {
    for (Module& module : group) module.has_bias |= module.bias_key == key;
  }
}

}  // namespace peftrun
