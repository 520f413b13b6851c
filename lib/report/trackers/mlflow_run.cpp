#include "report/trackers/mlflow_run.hpp"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>

#include "core/console/log.hpp"
#include "core/encodings.hpp"
#include "core/strings.hpp"
#include "core/version.hpp"
#include "hub/names.hpp"
#include "report/trackers/answers.hpp"
#include "report/trackers/courier.hpp"
#include "report/trackers/mlflow_server.hpp"

namespace peftrun {
namespace {

// Within the server's limits.
constexpr size_t kMetricsInBatch = 1000;
constexpr size_t kParamsInBatch = 100;
constexpr size_t kLongestMlflowKey = 240;
constexpr size_t kLongestMlflowValue = 5000;

constexpr const char* kTrackingTag = "peftrun.tracking_id";
constexpr const char* kAnswersFile = "answers.json";

int64_t milliseconds_of(double seconds) { return std::llround(1000 * seconds); }

// One bad name would have its whole batch refused, and users name their scorers. A hash keeps apart those
// that had to change.
std::string mlflow_key(const std::string& tag) {
  const auto is_barred = [](unsigned char letter) {
    return std::isalnum(letter) == 0 &&
           std::string_view("-_./ ").find(static_cast<char>(letter)) == std::string_view::npos;
  };
  std::string key = tag.substr(0, kLongestMlflowKey);
  std::ranges::replace_if(key, is_barred, '_');
  if (key.ends_with('/') || fs::path(key).lexically_normal().string() != key) {
    const auto is_path_mark = [](char letter) { return letter == '.' || letter == '/'; };
    std::ranges::replace_if(key, is_path_mark, '_');
  }
  return key == tag ? key : key + "_" + git_blob_id(tag).substr(0, 6);
}

// As protobuf writes a double in JSON.
Json mlflow_number(double value) {
  if (std::isfinite(value)) return value;
  return std::isnan(value) ? "NaN" : value > 0 ? "Infinity" : "-Infinity";
}

// Protobuf may write a 64-bit integer as text, and leaves a zero out.
int64_t step_of(const Json& metric) {
  const Json step = metric.value("step", Json(0));
  return step.is_string() ? std::stoll(step.get<std::string>()) : step.get<int64_t>();
}

Json key_value(const std::string& key, const std::string& value) {
  return {{"key", key}, {"value", value.substr(0, kLongestMlflowValue)}};
}

// The server is the only record of what has arrived: the run is found by its tag, and each metric goes on
// after the last step that it has there. So neither a kill nor a lost answer doubles anything.
class MlflowRun final : public RemoteRun {
 public:
  explicit MlflowRun(RunDescription run) : run_(std::move(run)) {}

  void send(std::span<const TrackedEntry> entries, const IsOverdue& is_overdue) override try {
    server_.abandon_calls_when(is_overdue);
    // Unset until this call has succeeded, since a failed request may or may not have arrived.
    if (!std::exchange(is_synced_, false)) open();
    send_metrics(entries);
    send_answers(entries);
    is_synced_ = true;
  } catch (const Json::exception&) {
    throw RunError("{} does not answer as MLflow does (check MLFLOW_TRACKING_URI)", server_.address());
  }

  void end(RunEnding ending, const IsOverdue& /*is_overdue*/) override {
    set_status(ending == RunEnding::kFinished  ? "FINISHED"
               : ending == RunEnding::kStopped ? "KILLED"
                                               : "FAILED");
  }

 private:
  std::string find_experiment() {
    const auto given_name = run_.project ? run_.project : environment_variable("MLFLOW_EXPERIMENT_NAME");
    if (const auto id = environment_variable("MLFLOW_EXPERIMENT_ID"); id && !given_name) return *id;
    const std::string name = given_name.value_or("peftrun");
    const auto find = [&] { return server_.find("experiments/get-by-name", "experiment_name", name); };
    Json found = find();
    if (found.is_null()) {
      try {
        // Without the tag, MLflow's page opens on traces instead of training runs.
        const Json tags = Json::array({key_value("mlflow.experimentKind", "custom_model_development")});
        return server_.post("experiments/create", {{"name", name}, {"tags", tags}}).at("experiment_id");
      } catch (const RunError&) {  // Another trial or job may have been faster.
        found = find();
        if (found.is_null()) throw;
      }
    }
    if (found.at("experiment").value("lifecycle_stage", "") == "deleted")
      throw RunError("the experiment '{}' is deleted (restore it, or choose another output.project)", name);
    return found.at("experiment").at("experiment_id");
  }

  Json find_or_create_run(const std::string& experiment) {
    const Json found =
        server_
            .post("runs/search", {{"experiment_ids", Json::array({experiment})},
                                  {"filter", fmt::format("tags.`{}` = '{}'", kTrackingTag, run_.id)},
                                  {"max_results", 1}})
            .value("runs", Json::array());
    if (!found.empty()) return found.at(0);
    Json tags =
        Json::array({key_value(kTrackingTag, run_.id), key_value("peftrun.version", std::string(version())),
                     key_value("mlflow.source.name", "peftrun")});
    if (run_.is_trial()) tags.push_back(key_value("peftrun.sweep", run_.job_name()));
    return server_
        .post("runs/create", {{"experiment_id", experiment},
                              {"run_name", run_.name()},
                              {"start_time", milliseconds_of(start_time_)},
                              {"tags", tags}})
        .at("run");
  }

  void open() {
    const std::string experiment = find_experiment();
    const Json run = find_or_create_run(experiment);
    const Json data = run.value("data", Json::object());
    if (const std::string id = run.at("info").at("run_id"); std::exchange(id_, id) != id) {
      log::info("MLflow: {} is at {}/#/experiments/{}/runs/{}", run_.name(), server_.address(),
                hub::percent_encode(experiment), hub::percent_encode(id));
    }
    status_ = run.at("info").value("status", "");
    artifacts_ = run.at("info").value("artifact_uri", "");
    last_steps_.clear();
    for (const Json& metric : data.value("metrics", Json::array()))
      last_steps_[metric.at("key")] = step_of(metric);
    send_settings(data.value("params", Json::array()));
  }

  // A param cannot change, so a setting that a later launch changed becomes a tag.
  void send_settings(const Json& params) {
    std::map<std::string, std::string> logged;
    for (const Json& param : params) logged[param.at("key")] = param.value("value", "");
    const Json settings = Json::parse(run_.settings);
    Json batch{{"run_id", id_}};
    size_t count = 0;
    for (const auto& [key, value] : settings.items()) {
      const std::string text =
          (value.is_string() ? value.get<std::string>() : value.dump()).substr(0, kLongestMlflowValue);
      if (logged.contains(key) && logged[key] == text) continue;
      batch[logged.contains(key) ? "tags" : "params"].push_back(
          key_value(logged.contains(key) ? "resumed." + key : key, text));
      if (++count % kParamsInBatch == 0)
        server_.post("runs/log-batch", std::exchange(batch, {{"run_id", id_}}));
    }
    if (count % kParamsInBatch != 0) server_.post("runs/log-batch", batch);
  }

  void send_metrics(std::span<const TrackedEntry> entries) {
    Json metrics = Json::array();
    const auto flush = [&] {
      set_status("RUNNING");
      server_.post("runs/log-batch", {{"run_id", id_}, {"metrics", std::exchange(metrics, Json::array())}});
    };
    for (const TrackedEntry& entry : entries) {
      for (const auto& [tag, value] : entry.scalars) {
        const std::string key = mlflow_key(tag);
        int64_t& last_step = last_steps_.try_emplace(key, -1).first->second;
        if (entry.step <= last_step) continue;
        last_step = entry.step;
        metrics.push_back({{"key", key},
                           {"value", mlflow_number(value)},
                           {"timestamp", milliseconds_of(entry.time)},
                           {"step", entry.step}});
        if (metrics.size() == kMetricsInBatch) flush();
      }
    }
    if (!metrics.empty()) flush();
  }

  // A table, as mlflow.log_table() writes it. Where the server does not take files, a tag has the newest.
  void send_answers(std::span<const TrackedEntry> entries) {
    const TrackedEntry* newest = nullptr;
    for (const TrackedEntry& entry : entries) {
      if (!entry.is_evaluation || entry.samples.empty()) continue;
      newest = &entry;
      if (entry.step <= last_answered_step_) continue;
      add_answer_rows(answers_, entry.step, entry.samples);
      last_answered_step_ = entry.step;
    }
    if (newest == nullptr) return;
    const Json tag = put_answers()
                         ? key_value("mlflow.loggedArtifacts",
                                     Json::array({{{"path", kAnswersFile}, {"type", "table"}}}).dump())
                         : key_value("peftrun.answers", answers_markdown(newest->samples));
    server_.post("runs/log-batch", {{"run_id", id_}, {"tags", Json::array({tag})}});
  }

  // mlflow-artifacts:[//HOST]/PATH is the server's own store.
  bool put_answers() {
    constexpr std::string_view kScheme = "mlflow-artifacts:";
    if (!artifacts_.starts_with(kScheme)) return false;
    std::string path = artifacts_.substr(kScheme.size());
    if (path.starts_with("//")) path.erase(0, path.find('/', 2));
    path.erase(0, path.find_first_not_of('/'));
    try {
      server_.put_artifact(path + "/" + kAnswersFile, tracker_json(answers_));
      return true;
    } catch (const hub::NetworkError&) {
      throw;
    } catch (const RunError& refusal) {  // A broken store must not hold the metrics up.
      warn_once(
          fmt::format("MLflow did not take {}, so the newest answers are in the tag peftrun.answers: {}",
                      kAnswersFile, refusal.what()));
      return false;
    }
  }

  void set_status(const std::string& status) {
    if (status == status_) return;
    Json update{{"run_id", id_}, {"status", status}};
    if (status != "RUNNING") update["end_time"] = milliseconds_of(seconds_since_1970());
    server_.post("runs/update", update);
    status_ = status;
  }

  RunDescription run_;
  MlflowServer server_;
  double start_time_ = seconds_since_1970();
  Json answers_;
  int64_t last_answered_step_ = -1;
  bool is_synced_ = false;  // Whether the rest is as on the server.
  std::string id_;
  std::string status_;
  std::string artifacts_;
  std::map<std::string, int64_t> last_steps_;
};

}  // namespace

void check_mlflow() { const MlflowServer server; }

std::unique_ptr<RemoteRun> mlflow_run(const RunDescription& run) { return std::make_unique<MlflowRun>(run); }

}  // namespace peftrun
