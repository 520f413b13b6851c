#include "objective/objective.hpp"

#include <numeric>

#include "objective/objectives/registry.hpp"

namespace peftrun {

Scores Objective::compute(Engine& engine, std::span<const int64_t> examples) {
  const auto [work, finish] = prepare(engine, examples);
  engine.run(work.request, work.loss);
  return finish();
}

const char* ObjectiveKind::examples_noun() const {
  if (info->needs.examples == ExampleKind::kPrompt) return "prompts";
  return info->needs.examples == ExampleKind::kPair ? "pairs" : "examples";
}

const ObjectiveKind& objective_kind(std::string_view name) {
  static const std::map<std::string_view, ObjectiveKind> table = [] {
    std::map<std::string_view, ObjectiveKind> all;
    for (const auto& [own_name, declare] : objectives::kRegistry)
      (all[own_name] = declare()).info = &objective_info(own_name);
    return all;
  }();
  return table.at(name);
}

std::vector<int64_t> every_example(const Dataset& dataset) {
  std::vector<int64_t> examples(dataset.size());
  std::iota(examples.begin(), examples.end(), 0);
  return examples;
}

}  // namespace peftrun
