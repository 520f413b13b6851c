#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "config/fwd.hpp"
#include "config/values/rows.hpp"

namespace peftrun {

namespace config {
class Errors;
struct Setting;
}  // namespace config

// What an objective declares before LibTorch comes in. config/objectives/NAME.cpp returns it from NAME(), and
// objective/objectives/NAME.cpp has the loss.
struct ObjectiveInfo {
  std::string_view name;         // As train.objective spells it, and of its section.
  std::string_view title;        // In a sentence: "DPO".
  std::string_view description;  // For the reference page.
  ExampleKind examples = ExampleKind::kSequence;
  std::string_view learning_rate;         // What `auto` stands for.
  std::vector<std::string> best_metrics;  // Those of its metrics of which more is better.
  std::vector<config::Setting> (*settings)() = nullptr;
  void (*check)(const Config&, config::Errors&) = nullptr;  // Reports settings that it cannot honour.
};

// The default comes first.
std::span<const ObjectiveInfo> all_objectives();

// `name` is a valid train.objective.
const ObjectiveInfo& objective_info(std::string_view name);
double default_learning_rate(std::string_view name);

}  // namespace peftrun
