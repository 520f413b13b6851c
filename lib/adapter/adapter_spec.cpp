#include "adapter/adapter_spec.hpp"

#include "adapter/kinds.hpp"

namespace peftrun {

std::vector<std::string> AdapterSpec::targets() const {
  std::vector<std::string> paths;
  for (const auto& [path, change] : changes) {
    if (change.has(Role::kA) || change.has(Role::kScale)) paths.push_back(path);
  }
  return paths;
}

std::vector<std::string> AdapterSpec::saved_modules() const {
  std::vector<std::string> paths;
  for (const auto& [path, change] : changes) {
    if (change.has(Role::kSaved)) paths.push_back(path);
  }
  return paths;
}

std::string AdapterSpec::describe() const {
  const AdapterKind& kind = kind_of(type);
  const size_t saved = saved_modules().size();
  const std::string start =
      init == AdapterInit::kDefault
          ? ""
          : fmt::format(" ({} of rank {})", init == AdapterInit::kEva ? "EVA" : "PiSSA", init_rank);
  return fmt::format("{}{}{}{} on {} layers{}", rslora ? "rank-stabilized " : "", kind.title,
                     kind.has_rank ? fmt::format(" of rank {}", rank) : "", start, targets().size(),
                     saved > 0 ? fmt::format(", with {} trained in full", saved) : "");
}

AdapterSpec transpose_whole_weights(AdapterSpec adapter, const ModelSpec& model) {
  if (!model.family->transposed) return adapter;
  for (const Module& module : all_modules(model)) {
    const auto found = adapter.changes.find(module.path);
    if (found == adapter.changes.end()) continue;
    for (auto& [role, tensor] : found->second.tensors) {
      if (is_stored_transposed(role, module, model))
        tensor = LazyTensor::from(tensor.read().t().contiguous());
    }
  }
  return adapter;
}

}  // namespace peftrun
