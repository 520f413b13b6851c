#include "adapter/peft/plain_alpha.hpp"

#include <utility>

namespace peftrun {

AdapterSpec without_rslora(AdapterSpec adapter) {
  if (std::exchange(adapter.rslora, false)) adapter.alpha *= std::sqrt(static_cast<double>(adapter.rank));
  for (auto& [path, change] : adapter.changes) {
    if (std::exchange(change.rslora, false) && change.has(Role::kA))
      change.alpha *= std::sqrt(static_cast<double>(change.at(Role::kA).rows()));
  }
  return adapter;
}

AdapterSpec with_one_alpha(AdapterSpec adapter) {
  adapter = without_rslora(std::move(adapter));
  if (adapter.alpha == 0) adapter.alpha = 1;  // To llama.cpp, 0 means a scale of 1.
  for (auto& [path, change] : adapter.changes) {
    if (!change.has(Role::kA) || change.alpha == adapter.alpha) continue;
    const double ratio = std::exchange(change.alpha, adapter.alpha) / adapter.alpha;
    for (const Role role : {Role::kB, Role::kBBias}) {
      if (change.has(role))
        change.tensors[role] = LazyTensor::from(change.at(role).read().to(at::kFloat).mul(ratio));
    }
  }
  return adapter;
}

}  // namespace peftrun
