#include "config/evaluation_rules.hpp"

#include <algorithm>

#include "config/objectives.hpp"
#include "config/sections/data.hpp"
#include "config/sections/eval.hpp"
#include "config/sections/output.hpp"
#include "config/sections/train.hpp"
#include "config/types/types.hpp"
#include "core/error.hpp"

namespace peftrun::config {
namespace {

void check_best_metric(const Config& config) {
  std::vector<std::string> names{"loss"};
  for (const ScorerConfig& scorer : config.eval->scorers) names.push_back(scorer.name);
  const ObjectiveInfo& objective = objective_info(config.train->objective);
  const std::vector<std::string>& own = objective.best_metrics;
  for (const auto* metrics : {&own, &objective.other_metrics}) {
    const auto taken = std::ranges::find_first_of(names, *metrics);
    if (taken == names.end()) continue;
    throw InputError("{}: {} is a metric of the objective; give the scorer another name",
                     describe_key(config.origins, "eval.scorers"), *taken);
  }
  if (names.size() > 1 && names.back() != kRewardName && std::ranges::count(own, kRewardName) == 0)
    names.emplace_back(kRewardName);
  std::ranges::copy(own, std::back_inserter(names));
  for (std::string& name : names) name.insert(0, "eval_");
  if (std::ranges::count(names, config.train->best_metric) > 0) return;
  throw InputError("{}: this run has no metric {} to go by; give {}, or add its scorer to eval.scorers",
                   describe_key(config.origins, "train.best_metric"), config.train->best_metric,
                   alternatives(names));
}

}  // namespace

void check_evaluation_rules(const Config& config, Errors& errors) {
  const auto needs_data = [&](const char* key, bool is_on) {
    errors.check({key, "data.eval"}, [&] {
      if (!is_on || config.data->eval.is_set()) return;
      throw InputError(
          "{}: without data.eval there is no evaluation loss to go by; set data.eval, such as to 5%",
          describe_key(config.origins, key));
    });
  };
  needs_data("output.keep_best", config.output->keep_best);
  needs_data("output.final", config.output->final_step == FinalStep::kBest);
  needs_data("train.early_stopping", config.train->early_stopping.has_value());
  errors.check({"train.best_metric", "train.objective", "eval.scorers"}, [&] { check_best_metric(config); });
}

}  // namespace peftrun::config
