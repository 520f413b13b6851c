#include "model/weights/qkv_convolutions.hpp"

#include <ATen/ops/cat.h>

#include <algorithm>

#include "model/weights/stored_names.hpp"

namespace peftrun {
namespace {

constexpr std::string_view kQueryConvolution = "q_conv1d.weight";

// In the order of their channels. `parent` ends with a dot.
std::vector<std::string> stored_convolutions(const StoredTensors& stored, const ModelSpec& spec,
                                             const std::string& parent) {
  std::vector<std::string> names;
  for (const char* prefix : {"q_", "k_", "v_", ""}) {
    for (const std::string& name : stored_paths(spec, parent + prefix + "conv1d.weight")) {
      if (stored.contains(name)) names.push_back(name);
    }
  }
  return names;
}

bool hold_all_channels(const std::vector<StoredTensor>& parts, std::span<const Module> modules) {
  int64_t missing = 0;
  for (const Module& module : modules) missing += module.shape.front();
  for (const StoredTensor& part : parts) {
    if (part.shape.size() != 3 || part.dtype != parts.front().dtype) return false;
    part.expect_floats({part.shape.front(), 1, modules.front().shape.back()}, "according to config.json");
    missing -= part.shape.front();
  }
  return missing == 0;
}

}  // namespace

std::map<std::string, LazyTensor> take_qkv_convolutions(StoredTensors& stored, const ModelSpec& spec) {
  std::map<std::string, LazyTensor> tensors;
  for (const auto& block : spec.blocks) {
    const Modules all = block->modules();
    const auto query = std::ranges::find_if(
        all, [](const Module& module) { return module.path.ends_with(kQueryConvolution); });
    if (query == all.end()) continue;
    const std::span<const Module> modules(query, 3);
    const std::vector<std::string> names = stored_convolutions(
        stored, spec, query->path.substr(0, query->path.size() - kQueryConvolution.size()));
    std::vector<StoredTensor> parts;
    parts.reserve(names.size());
    for (const std::string& name : names) parts.push_back(stored.at(name));
    if (!hold_all_channels(parts, modules)) continue;
    int64_t start = 0;
    for (const Module& module : modules) {
      LazyTensor& tensor = tensors[module.path] = LazyTensor::from(parts.front());
      tensor.shape = module.shape;
      tensor.read_rows = [parts, start](int64_t first, int64_t count) {
        Tensors values;
        for (const StoredTensor& part : parts) values.push_back(LazyTensor::from(part).read());
        return at::cat(values).narrow(0, start + first, count);
      };
      start += module.shape.front();
    }
    for (const std::string& name : names) stored.erase(name);
  }
  return tensors;
}

}  // namespace peftrun
