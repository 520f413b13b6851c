#include "train/stop_rule.hpp"

#include <algorithm>
#include <charconv>
#include <ctime>

#include "comm/liveness/signals.hpp"
#include "core/console/log.hpp"
#include "core/strings.hpp"
#include "core/units.hpp"

namespace peftrun {
namespace {

constexpr double kEstimateMargin = 1.25;
constexpr double kSecondsToExit = 0.5;
constexpr double kSlurmMarginSeconds = 30;
constexpr double kSlurmLatenessSeconds = 60;  // It looks at time limits about once a minute.

std::optional<int64_t> whole_number(const std::string& text) {
  int64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(number) : std::nullopt;
}

}  // namespace

StopRule::StopRule(const std::optional<std::string>& limit) {
  if (!limit) end_with_slurm_job();
  if (!limit || *limit == "never") return;
  name_ = "--stop-after " + *limit;
  steps_ = whole_number(*limit);
  if (!steps_) seconds_ = parse_duration(*limit);
  if (steps_.value_or(0) > 0 || seconds_.value_or(0) > 0) return;
  throw InputError("--stop-after: '{}' is not allowed; give a number of steps (100), a time (3h50m) or never",
                   *limit);
}

// The variable is not renewed when a job's limit is extended, so an end that is long past says nothing.
void StopRule::end_with_slurm_job() {
  const std::optional<int64_t> end = whole_number(environment_variable("SLURM_JOB_END_TIME").value_or(""));
  const auto left = static_cast<double>(end.value_or(0) - std::time(nullptr));
  if (left < -kSlurmLatenessSeconds) return;
  seconds_ = left - std::clamp(left / 10, 0.0, kSlurmMarginSeconds);
  name_ = "the Slurm job is about to end";
  log::info("the Slurm job ends in {}; a run that is not finished by then is saved and stopped",
            format_duration(std::max(left, 0.0)));
}

std::string StopRule::reason(bool is_step, double seconds, World& world) const {
  std::string mine = StopSignals::received();
  if (mine.empty() && world.is_root() && steps_taken_ > 0) {
    const bool is_late =
        seconds_ && since_start_.seconds() + kEstimateMargin * seconds + kSecondsToExit > *seconds_;
    if (is_late || (is_step && steps_ && steps_taken_ >= *steps_)) mine = name_;
  }
  const std::vector<std::string> all = world.exchange(mine);
  const auto first = std::ranges::find_if_not(all, &std::string::empty);
  return first == all.end() ? "" : *first;
}

}  // namespace peftrun
