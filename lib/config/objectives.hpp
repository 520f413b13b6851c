#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "config/fwd.hpp"
#include "config/values/rows.hpp"
#include "config/values/scorers.hpp"
#include "config/values/teacher.hpp"

namespace peftrun {

namespace config {
class Errors;
struct Setting;
}  // namespace config

class ObjectiveSections;

// What the data, the check phase and the planner must know of an objective.
struct Needs {
  ExampleKind examples = ExampleKind::kSequence;
  bool reference = false;   // A frozen copy of the model at the run's start.
  bool no_dropout = false;  // Its noise would distort the loss.
  bool mismatches = false;  // It also scores each prompt with another example's answer, without a gradient.
  // A pair's prompt is scored too, on the chosen side.
  bool scores_prompts = false;
  // For each example, the model itself writes so many answers, of up to `answer_tokens`.
  int64_t answers = 0;
  int64_t eval_answers = 0;  // At 0, an evaluation takes the examples as they are.
  int64_t answer_tokens = 0;
  std::vector<ScorerConfig> rewards;  // They judge those.
  int64_t steps_per_batch = 1;
  std::optional<TeacherConfig> teacher;

  bool samples() const { return answers > 0; }
};

// What an objective declares before LibTorch comes in. config/objectives/NAME.cpp returns it from NAME(), and
// objective/objectives/NAME.cpp has the loss.
struct ObjectiveInfo {
  std::string_view name;         // As train.objective spells it, and of its section.
  std::string_view title;        // In a sentence: "DPO".
  std::string_view description;  // For the reference page.
  Needs needs;
  void (*adjust_needs)(const ObjectiveSections&, Needs&) = nullptr;  // Where they follow its settings.
  std::string_view learning_rate;                                    // What `auto` stands for.
  std::vector<std::string> best_metrics;   // Those of its metrics of which more is better.
  std::vector<std::string> other_metrics;  // No scorer may take their names either.
  // The default of train.best_metric. Where it is not the loss, the loss says nothing of progress.
  std::string_view progress_metric = "eval_loss";
  std::vector<config::Setting> (*settings)() = nullptr;
  void (*check)(const Config&, config::Errors&) = nullptr;  // Reports settings that it cannot honour.

  std::string_view progress_name() const { return progress_metric.substr(std::string_view("eval_").size()); }
  bool loss_shows_progress() const { return progress_metric == "eval_loss"; }
};

// The default comes first.
std::span<const ObjectiveInfo> all_objectives();

// `name` is a valid train.objective.
const ObjectiveInfo& objective_info(std::string_view name);
double default_learning_rate(std::string_view name);
Needs needs_of(const Config& config);

// Reports the settings that the config's objective cannot honour.
void check_against_objective(const Config& config, config::Errors& errors);

}  // namespace peftrun
