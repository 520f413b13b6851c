#include "config/objectives.hpp"

#include <algorithm>
#include <string>

#include "config/config.hpp"
#include "config/errors.hpp"
#include "config/objectives/registry.hpp"
#include "config/sections/data.hpp"
#include "config/sections/train.hpp"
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

Needs needs_of(const Config& config) {
  const ObjectiveInfo& info = objective_info(config.train->objective);
  Needs needs = info.needs;
  if (info.adjust_needs != nullptr) info.adjust_needs(config.objectives, needs);
  return needs;
}

void check_against_objective(const Config& config, config::Errors& errors) {
  const ObjectiveInfo& info = objective_info(config.train->objective);
  const Needs needs = needs_of(config);
  const auto refuse = [&](const char* key, bool is_wrong, std::string_view why) {
    errors.check({key}, [&] {
      if (is_wrong) throw InputError("{}: {} {}", describe_key(config.origins, key), info.title, why);
    });
  };
  const bool has_prompts = needs.examples == ExampleKind::kPrompt;
  refuse("data.train_on", needs.examples != ExampleKind::kSequence && learns_prompts(config.data->train_on),
         has_prompts ? "trains on the model's own answers alone; remove the setting"
         : needs.examples == ExampleKind::kPair
             ? "scores only the last answer of each side; remove the setting"
             : "scores only the last answer; remove the setting");
  refuse("data.too_long",
         has_prompts &&
             (config.data->too_long == TooLong::kTruncate || config.data->too_long == TooLong::kSplit),
         "cannot have a part of a prompt answered; set it to drop, or raise data.max_length");
  refuse("train.batch_tokens", needs.samples() && config.train->batch_tokens,
         "does not know a step's tokens before the model has answered; set train.batch_size, in prompts");
  refuse("train.best_metric", !info.loss_shows_progress() && config.train->best_metric == "eval_loss",
         fmt::format("has a loss that says nothing of progress; remove the setting, to go by {}",
                     info.progress_metric));
  if (info.check != nullptr) info.check(config, errors);
}

}  // namespace peftrun
