#include "report/step_display.hpp"

#include "config/values/periods.hpp"
#include "core/console/live_line.hpp"
#include "core/console/log.hpp"
#include "device/memory.hpp"
#include "report/answer_text.hpp"
#include "report/figures.hpp"

namespace peftrun {
namespace {

// The two most telling.
std::string describe(const Scores& scores, const ObjectiveKind& objective) {
  const std::vector<Figure> figures = objective.figures(scores);
  return format_figure(figures.front()) + (figures.size() > 1 ? "  " + format_figure(figures[1]) : "");
}

std::string describe(const EvalMetrics& metrics, const ObjectiveKind& objective) {
  return fmt::format("held-out loss {:.4f}  {}{}{}", metrics.scores.loss, describe(metrics.scores, objective),
                     metrics.answer_scores.empty() ? "" : "  ", describe_answers(metrics));
}

}  // namespace

Reading StepDisplay::reading(int64_t step) const {
  return {fmt::format("step {}/{}", step, total_steps_),
          static_cast<double>(step) / static_cast<double>(total_steps_)};
}

bool StepDisplay::is_line_due(int64_t step) const {
  if (!log_every_) return false;
  return log_every_->unit == Interval::Unit::kSeconds ? since_line_.seconds() >= log_every_->amount
                                                      : ends_period(*log_every_, step, steps_per_epoch_);
}

void StepDisplay::before_step(int64_t steps_done) {
  if (meter_) return;
  first_step_ = steps_done + 1;
  meter_.emplace(reading(steps_done).share);
  meter_->record(reading(steps_done), /*always_log=*/false);
}

void StepDisplay::show(const StepMetrics& metrics) {
  if (metrics.skipped) {
    log::warn("step {} was skipped: its gradient overflowed float16 at loss scale {}", metrics.step,
              *metrics.loss_scale);
  }
  Reading now = reading(metrics.step);
  now.figures = {fmt::format("loss {:.4f}", metrics.scores.loss),
                 fmt::format("{:.0f} tokens/s", static_cast<double>(metrics.tokens) / metrics.seconds),
                 memory_figure(peak_memory(device_))};
  if (!metrics.scores.metrics.empty()) now.figures.push_back(describe(metrics.scores, objective_));
  now.figures.push_back(fmt::format("grad norm {:.3f}", metrics.grad_norm));
  now.figures.push_back(fmt::format("lr {:.2e}", metrics.learning_rate));
  show(metrics.step, std::move(now));
  std::vector<std::pair<std::string, const SampleAnswer*>> answers;
  answers.reserve(metrics.scores.samples.size());
  for (const SampleAnswer& sample : metrics.scores.samples)
    answers.emplace_back(answers.empty() ? "Best" : "Worst", &sample);
  if (!answers.empty()) log::info("answers of step {}:\n{}", metrics.step, describe_sample(answers));
}

void StepDisplay::show(int64_t step, Reading now) {
  const bool is_due = step == first_step_ || step == total_steps_ || is_line_due(step);
  if (is_due) since_line_.restart();
  if (is_due || !log_every_) {
    meter_->record(std::move(now), is_due);
  } else if (log::live_line_columns()) {
    meter_->update([&] { return now; });
  }
}

void StepDisplay::show(const EvalMetrics& metrics) const {
  log::info("{}  {}", reading(metrics.step).label, describe(metrics, objective_));
  for (const SampleAnswer& sample : metrics.samples)
    log::info("a held-out answer:\n{}", describe_sample({{"Model", &sample}}));
}

void StepDisplay::show_wave(int64_t step, const std::vector<StepMetrics>& trials) {
  double tokens = 0;
  for (const StepMetrics& trial : trials) tokens += static_cast<double>(trial.tokens);
  const auto [lowest, highest] =
      std::ranges::minmax(trials, {}, [](const StepMetrics& trial) { return trial.scores.loss; });
  Reading now = reading(step);
  now.figures = {fmt::format("loss {:.4f} to {:.4f}", lowest.scores.loss, highest.scores.loss),
                 fmt::format("{:.0f} tokens/s", tokens / trials.front().seconds),
                 fmt::format("{} trial{}", trials.size(), trials.size() == 1 ? "" : "s"),
                 memory_figure(peak_memory(device_))};
  show(step, std::move(now));
}

void StepDisplay::show_trial(const std::string& name, const EvalMetrics& metrics) const {
  log::info("{}  step {}  {}", name, metrics.step, describe(metrics, objective_));
}

}  // namespace peftrun
