#include "report/event_log.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include <chrono>

#include "report/event_format.hpp"

namespace peftrun {
namespace {

double now() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

Scalars scalars_of(const std::string& group, const Scores& scores, const ObjectiveKind& objective) {
  Scalars scalars{{group + "loss", scores.loss}};
  if (objective.tracked == nullptr) return scalars;
  for (const auto& [tag, value] : objective.tracked(scores)) scalars.emplace_back(group + tag, value);
  return scalars;
}

}  // namespace

// TensorBoard keeps its place in a file that it has seen, and goes on to those whose names sort after it.
std::string EventLog::new_name() { return fmt::format("events.out.tfevents.{:.6f}.peftrun", now()); }

EventLog::EventLog(fs::path path, const ObjectiveKind& objective, int64_t steps_per_epoch,
                   const History& earlier)
    : path_(std::move(path)), objective_(objective), steps_per_epoch_(steps_per_epoch) {
  fs::create_directories(path_.parent_path());
  file_ = Descriptor(::open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (file_.get() < 0) fail_to_write(path_);

  // The earlier steps are dated as if they had run without a break until now.
  double time = now() - earlier.seconds();
  std::string bytes = event_file_start(time);
  auto step = earlier.steps.begin();
  const auto replay_through = [&](int64_t last) {
    for (; step != earlier.steps.end() && step->step <= last; ++step) {
      time += step->seconds;
      bytes += encode(*step, time);
    }
  };
  for (const EvalMetrics& evaluation : earlier.evaluations) {
    replay_through(evaluation.step);
    bytes += encode(evaluation, time);
  }
  replay_through(INT64_MAX);
  write_all(file_, bytes, path_);
}

void EventLog::add(const StepMetrics& metrics) { write_all(file_, encode(metrics, now()), path_); }

void EventLog::add(const EvalMetrics& metrics) { write_all(file_, encode(metrics, now()), path_); }

std::string EventLog::encode(const EvalMetrics& metrics, double time) const {
  return scalar_event(time, metrics.step, scalars_of("eval/", metrics.scores, objective_));
}

std::string EventLog::encode(const StepMetrics& metrics, double time) {
  tokens_ += metrics.tokens;
  Scalars scalars = scalars_of("train/", metrics.scores, objective_);
  scalars.insert(scalars.end(),
                 {{"train/grad_norm", metrics.grad_norm},
                  {"train/learning_rate", metrics.learning_rate},
                  {"train/epoch", static_cast<double>(metrics.step) / static_cast<double>(steps_per_epoch_)},
                  {"train/num_tokens", static_cast<double>(tokens_)},
                  {"train/tokens_per_second", static_cast<double>(metrics.tokens) / metrics.seconds}});
  if (metrics.router_aux_loss) scalars.emplace_back("train/aux_loss", *metrics.router_aux_loss);
  if (metrics.loss_scale) scalars.emplace_back("train/loss_scale", *metrics.loss_scale);
  return scalar_event(time, metrics.step, scalars);
}

}  // namespace peftrun
