#include "train/scoring/scorer_panel.hpp"

#include <nlohmann/json.hpp>

#include "core/json.hpp"

namespace peftrun {

ScorerPanel::ScorerPanel(std::vector<ScorerConfig> configs, World& world)
    : configs_(std::move(configs)), world_(world) {
  if (configs_.empty()) return;
  world.phase("check", [&] {
    for (size_t i = 0; world.is_root() && i < configs_.size(); ++i)
      scorers_.push_back(Scorer::make(configs_[i]));
  });
}

void ScorerPanel::check(std::span<const Question> questions) const {
  world_.phase("check", [&] {
    for (const auto& scorer : scorers_) {
      for (const Question& question : questions) scorer->check(question);
    }
  });
}

// A phase for each answer shows the other ranks that a slow scorer is getting on.
Metrics ScorerPanel::score(const Question& question, const Completion& completion) try {
  std::vector<double> scores;
  world_.phase("scoring", [&] {
    for (const auto& scorer : scorers_) scores.push_back(scorer->score(question, completion));
  });
  const Json agreed = Json::parse(world_.from_root(Json(scores).dump()));
  Metrics named;
  for (size_t i = 0; i < configs_.size(); ++i) named.emplace_back(configs_[i].name, agreed[i]);
  return named;
} catch (const AgreedFailure& failure) {
  throw ScorerFailure(ExitCode::kFailed, failure.what());
}

}  // namespace peftrun
