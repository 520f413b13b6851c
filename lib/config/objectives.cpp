#include "config/objectives.hpp"

#include <algorithm>
#include <string>

#include "config/objectives/registry.hpp"
#include "core/error.hpp"

namespace peftrun {

std::span<const ObjectiveInfo> all_objectives() {
  static const std::vector<ObjectiveInfo> table = [] {
    std::vector<ObjectiveInfo> all;
    for (const auto& [name, declare] : config::objectives::kRegistry) {
      ObjectiveInfo& info = *all.insert(name == "sft" ? all.begin() : all.end(), declare());
      info.name = name;
    }
    return all;
  }();
  return table;
}

const ObjectiveInfo& objective_info(std::string_view name) {
  const auto found = std::ranges::find(all_objectives(), name, &ObjectiveInfo::name);
  ensure(found != all_objectives().end(), "the objective is a known one");
  return *found;
}

double default_learning_rate(std::string_view name) {
  return std::stod(std::string(objective_info(name).learning_rate));
}

}  // namespace peftrun
