#include "report/trackers/trackers.hpp"

#include <algorithm>
#include <array>

#include "config/sections/output.hpp"
#include "config/sections/train.hpp"
#include "core/error.hpp"
#include "core/files/file_digest.hpp"
#include "core/strings.hpp"
#include "core/units.hpp"
#include "report/trackers/courier.hpp"
#include "report/trackers/mlflow_run.hpp"
#include "report/trackers/wandb_run.hpp"

namespace peftrun {
namespace {

struct RemoteTracker {
  const char* name;  // In output.report_to.
  const char* title;
  const char* id_variable;  // Its own client's way to resume.
  void (*check)();
  std::unique_ptr<RemoteRun> (*open)(const RunDescription&);
};

constexpr std::array kRemoteTrackers{
    RemoteTracker{"mlflow", "MLflow", "MLFLOW_RUN_ID", check_mlflow, mlflow_run},
    RemoteTracker{"wandb", "W&B", "WANDB_RUN_ID", check_wandb, wandb_run}};

bool reports_to(const Config& config, const char* tracker) {
  return std::ranges::count(config.output->report_to, tracker) > 0;
}

double tracker_wait_seconds() {
  const std::string text = environment_variable("PEFTRUN_TRACKER_WAIT").value_or("20s");
  if (const std::optional<double> seconds = parse_duration(text)) return *seconds;
  throw InputError("PEFTRUN_TRACKER_WAIT is '{}'; give a time, such as 20s or 5m", text);
}

// Another tool's file often names its author's tracker, which must not keep others from training with it.
bool is_set_up(const RemoteTracker& tracker, const Config& config) try {
  tracker.check();
  return true;
} catch (const InputError& error) {
  const std::string key = describe_key(config.origins, "output.report_to");
  const auto origin = config.origins.find("output.report_to");
  const bool is_translated =
      origin != config.origins.end() && origin->second.ends_with(')');  // "FILE:LINE (KEY)".
  if (!is_translated) throw InputError("{}: {}", key, error.what());
  warn_once(fmt::format("{}: going on without {}: {}", key, tracker.title, error.what()));
  return false;
}

std::vector<std::unique_ptr<Courier>> start_couriers(const Config& config, const std::string& id,
                                                     const std::vector<TrackedEntry>& earlier) {
  std::vector<std::unique_ptr<Courier>> couriers;
  for (const RemoteTracker& tracker : kRemoteTrackers) {
    if (!reports_to(config, tracker.name) || !is_set_up(tracker, config)) continue;
    couriers.push_back(std::make_unique<Courier>(tracker.title, tracker.open(RunDescription(config, id)),
                                                 earlier, tracker_wait_seconds()));
  }
  return couriers;
}

}  // namespace

void Trackers::check(const Config& config) {
  for (const RemoteTracker& tracker : kRemoteTrackers) {
    if (!reports_to(config, tracker.name) || !is_set_up(tracker, config)) continue;
    tracker_wait_seconds();
    if (environment_variable(tracker.id_variable))
      warn_once(fmt::format("{} is not used: each output folder has a tracked run of its own",
                            tracker.id_variable));
  }
}

void Trackers::catch_up(const RunInfo& info, const OutputFolder& output) {
  const auto is_wanted = [&](const RemoteTracker& tracker) { return reports_to(info.config, tracker.name); };
  if (std::ranges::none_of(kRemoteTrackers, is_wanted)) return;
  std::vector<TrackedEntry> entries;
  try {
    entries = EntryMaker(objective_kind(info.config.train->objective), output.steps_per_epoch())
                  .replay(History::parse(read_file(output.metrics_file())));
  } catch (const std::exception& error) {
    return warn_once(fmt::format("the trackers get nothing of the finished run: {}", error.what()));
  }
  // A run that reported to none has no id. Its steps' times tell it from any other.
  const std::string id =
      output.tracking_id().empty() ? file_digest(output.metrics_file()).substr(0, 16) : output.tracking_id();
  for (const auto& courier : start_couriers(info.config, id, entries)) courier->end(RunEnding::kFinished);
}

Trackers::Trackers(const RunInfo& info, const OutputFolder& output, const History& earlier)
    : maker_(objective_kind(info.config.train->objective), output.steps_per_epoch()) {
  const std::vector<TrackedEntry> entries = maker_.replay(earlier);
  if (reports_to(info.config, "tensorboard")) events_.emplace(output.events_file(), entries);
  couriers_ = start_couriers(info.config, output.tracking_id(), entries);
}

Trackers::~Trackers() { end(RunEnding::kFailed); }

void Trackers::add(const TrackedEntry& entry) {
  if (events_) events_->add(entry);
  for (const auto& courier : couriers_) courier->add(entry);
}

void Trackers::end(RunEnding ending) {
  for (const auto& courier : couriers_) courier->end(ending);
}

}  // namespace peftrun
