#include "report/trackers/wandb_run.hpp"

#include <algorithm>
#include <chrono>
#include <nlohmann/json.hpp>
#include <thread>

#include "core/console/log.hpp"
#include "core/error.hpp"
#include "core/stopwatch.hpp"
#include "core/strings.hpp"
#include "report/trackers/answers.hpp"
#include "report/trackers/wandb_client.hpp"

namespace peftrun {
namespace {

// The client would copy it into its log files.
void refuse_password_in_address() {
  if (environment_variable("WANDB_BASE_URL").value_or("").find('@') != std::string::npos)
    throw InputError(
        "WANDB_BASE_URL holds a user name or a password; remove that, and give the key in WANDB_API_KEY");
}

// Arguments of wandb.init(). The client reads its other variables itself.
Json wandb_options(const RunDescription& run) {
  const std::optional<std::string> name = environment_variable("WANDB_NAME");
  const std::string project = run.project.value_or(environment_variable("WANDB_PROJECT").value_or("peftrun"));
  const size_t slash = project.find('/');
  Json options{{"name", run.name(name)},
               {"project", project.substr(slash + 1)},
               {"config", Json::parse(run.settings)}};
  if (slash != std::string::npos) options["entity"] = project.substr(0, slash);
  if (run.is_trial()) options["group"] = environment_variable("WANDB_RUN_GROUP").value_or(run.job_name(name));
  return options;
}

Json wandb_entry(const TrackedEntry& entry) {
  Json row{{"step", entry.step}, {"is_evaluation", entry.is_evaluation}, {"time", entry.time}};
  for (const auto& [tag, value] : entry.scalars) row["scalars"][tag] = value;
  if (entry.is_evaluation && !entry.samples.empty())
    add_answer_rows(row["answers"], entry.step, entry.samples);
  return row;
}

class WandbRun final : public RemoteRun {
 public:
  explicit WandbRun(RunDescription run) : run_(std::move(run)) {}

  void send(std::span<const TrackedEntry> entries, const IsOverdue& is_overdue) override {
    constexpr size_t kEntriesInCall = 200;
    if (!is_open_) open(is_overdue);
    for (size_t first = 0; first < entries.size(); first += kEntriesInCall) {
      Json request{{"do", "log"}, {"run", run_.id}};
      for (const TrackedEntry& entry :
           entries.subspan(first, std::min(kEntriesInCall, entries.size() - first)))
        request["entries"].push_back(wandb_entry(entry));
      client_->call(std::move(request), is_overdue);
    }
  }

  void end(RunEnding ending, const IsOverdue& is_overdue) override {
    const char* const how = ending == RunEnding::kFinished  ? "finished"
                            : ending == RunEnding::kStopped ? "stopped"
                                                            : "failed";
    while (client_->call({{"do", "end"}, {"run", run_.id}, {"how", how}}, is_overdue).contains("busy"))
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }

 private:
  void open(const IsOverdue& is_overdue) {
    const std::string place =
        client_
            ->call(
                {{"do", "open"}, {"run", run_.id}, {"folder", run_.folder}, {"options", wandb_options(run_)}},
                is_overdue)
            .at("place");
    is_open_ = true;
    if (!place.empty()) log::info("W&B: {} is at {}", run_.name(environment_variable("WANDB_NAME")), place);
  }

  RunDescription run_;
  std::shared_ptr<WandbClient> client_ = WandbClient::shared();
  bool is_open_ = false;
};

}  // namespace

void check_wandb() {
  constexpr double kImportSeconds = 120;
  static bool has_passed = false;  // A sweep asks for each trial, and the import takes seconds.
  refuse_password_in_address();
  if (has_passed) return;
  try {
    const Stopwatch waited;
    WandbClient().call({{"do", "check"}}, [&] { return waited.seconds() > kImportSeconds; });
  } catch (const Error& error) {
    throw InputError(
        "W&B is reached through its Python client, which {} could not load ({}); run `pip install wandb`, or "
        "set PEFTRUN_PYTHON to a Python from 3.10 that has it",
        WandbClient::python(), error.what());
  }
  has_passed = true;
}

std::unique_ptr<RemoteRun> wandb_run(const RunDescription& run) { return std::make_unique<WandbRun>(run); }

}  // namespace peftrun
