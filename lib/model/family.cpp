#include "model/family.hpp"

#include "model/families/registry.hpp"

namespace peftrun {

std::span<const Family> all_families() {
  static const std::vector<Family> table = [] {
    std::vector<Family> all;
    for (const auto& [name, declare] : families::kRegistry) all.emplace_back(declare()).model_type = name;
    return all;
  }();
  return table;
}

}  // namespace peftrun
