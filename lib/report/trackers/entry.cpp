#include "report/trackers/entry.hpp"

#include <chrono>

namespace peftrun {

double seconds_since_1970() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

Metrics EntryMaker::scalars_of(const std::string& group, const Scores& scores) const {
  Metrics scalars{{group + "loss", scores.loss}};
  if (objective_.tracked == nullptr) return scalars;
  for (const auto& [tag, value] : objective_.tracked(scores)) scalars.emplace_back(group + tag, value);
  return scalars;
}

std::vector<TrackedEntry> EntryMaker::replay(const History& earlier) {
  std::vector<TrackedEntry> entries;
  double time = seconds_since_1970() - earlier.seconds();
  auto step = earlier.steps.begin();
  const auto replay_through = [&](int64_t last) {
    for (; step != earlier.steps.end() && step->step <= last; ++step) {
      time += step->seconds;
      entries.push_back(make(*step, time));
    }
  };
  for (const EvalMetrics& evaluation : earlier.evaluations) {
    replay_through(evaluation.step);
    entries.push_back(make(evaluation, time));
  }
  replay_through(INT64_MAX);
  return entries;
}

TrackedEntry EntryMaker::make(const EvalMetrics& metrics, double time) const {
  Metrics scalars = scalars_of("eval/", metrics.scores);
  for (const auto& [name, value] : metrics.answer_scores) scalars.emplace_back("eval/" + name, value);
  return {metrics.step, /*is_evaluation=*/true, time, std::move(scalars), metrics.samples};
}

TrackedEntry EntryMaker::make(const StepMetrics& metrics, double time) {
  tokens_ += metrics.tokens;
  Metrics scalars = scalars_of("train/", metrics.scores);
  scalars.insert(scalars.end(),
                 {{"train/grad_norm", metrics.grad_norm},
                  {"train/learning_rate", metrics.learning_rate},
                  {"train/epoch", static_cast<double>(metrics.step) / static_cast<double>(steps_per_epoch_)},
                  {"train/num_tokens", static_cast<double>(tokens_)},
                  {"train/tokens_per_second", static_cast<double>(metrics.tokens) / metrics.seconds}});
  if (metrics.router_aux_loss) scalars.emplace_back("train/aux_loss", *metrics.router_aux_loss);
  if (metrics.loss_scale) scalars.emplace_back("train/loss_scale", *metrics.loss_scale);
  return {metrics.step, /*is_evaluation=*/false, time, std::move(scalars), metrics.scores.samples};
}

}  // namespace peftrun
