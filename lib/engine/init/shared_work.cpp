#include "engine/init/shared_work.hpp"

#include <ATen/ops/cat.h>

#include <algorithm>
#include <numeric>

namespace peftrun {

std::vector<Modules> targets_by_input(const AdapterSpec& adapter, const Block& block) {
  std::vector<Modules> groups = block.parameters().groups();
  for (Modules& group : groups) {
    std::erase_if(group, [&](const Module& module) {
      const auto found = adapter.changes.find(module.path);
      return found == adapter.changes.end() || !found->second.has(Role::kA);
    });
  }
  std::erase_if(groups, [](const Modules& group) { return group.empty(); });
  return groups;
}

std::vector<bool> assign_svds(const std::vector<Modules>& svds, const Collectives& group) {
  const auto cost = [&](size_t i) { return svds[i].front().in * svds[i].front().out; };
  std::vector<size_t> order(svds.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t i) { return std::pair(-cost(i), i); });
  std::vector<int64_t> loads(group.size());
  std::vector<bool> is_mine(svds.size());
  for (const size_t i : order) {
    const auto least = std::ranges::min_element(loads);
    *least += cost(i);
    is_mine[i] = least - loads.begin() == group.rank();
  }
  return is_mine;
}

void all_reduce_together(const std::vector<Tensor>& tensors, Collectives& group) {
  if (group.size() == 1 || tensors.empty()) return;
  std::vector<Tensor> flat(tensors.size());
  std::ranges::transform(tensors, flat.begin(), [](const Tensor& tensor) { return tensor.view(-1); });
  const Tensor joined = at::cat(flat);
  group.all_reduce(joined).wait();
  int64_t first = 0;
  for (const Tensor& part : flat) {
    part.copy_(joined.narrow(0, first, part.numel()));
    first += part.numel();
  }
}

}  // namespace peftrun
