#pragma once

#include <optional>
#include <string>

#include "run/launch.hpp"
#include "run/output_folder.hpp"
#include "train/stop_rule.hpp"

namespace peftrun {

struct TrainOptions {
  bool overwrite = false;
  std::optional<std::string> stop_after;
};

// One launch of a run: a job, and the output folder in which it starts, resumes or is found finished. All
// ranks must make the same calls. Texts are for the user, and only the root's are whole.
class TrainingRun {
 public:
  // The check phase. It writes nothing. The world must outlive it.
  TrainingRun(const Launch& launch, const TrainOptions& options, World& world);
  TrainingRun(const TrainingRun&) = delete;
  TrainingRun& operator=(const TrainingRun&) = delete;

  bool is_finished() const { return is_finished_; }

  struct Outcome {
    std::string summary;      // Empty unless the adapter was saved.
    std::string stop_report;  // Empty unless a signal or a limit has left work for the next launch.
  };
  // Loads the model, trains, saves and unloads.
  Outcome train();

  // Whether output.merged asks for a merge that the folder lacks.
  bool needs_merge();
  std::string merge();

  // Throws if an adapter that the run builds on was replaced meanwhile.
  void check_inputs_unchanged();
  std::string next_commands() const;

 private:
  void check(const Launch& launch, bool overwrite);
  RunInfo info() const { return {job_->config, job_->inputs, job_->model, job_->placement.compute.dtype}; }

  World& world_;
  StopRule stop_;
  std::optional<Job> job_;
  std::optional<OutputFolder> output_;  // Only the root has one.
  bool is_finished_ = false;
};

}  // namespace peftrun
