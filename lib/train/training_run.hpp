#pragma once

#include "run/launch.hpp"
#include "train/active_run.hpp"

namespace peftrun {

// Refuses a tracker that is not set up. All ranks must call it.
void check_trackers(const Config& config, World& world);

// A job, and the output folder in which it starts, resumes or is found finished. All ranks must make the same
// calls. Texts are for the user, and only the root's are whole.
class TrainingRun {
 public:
  // Looks at the folder, and writes nothing. The world must outlive it.
  TrainingRun(Job job, bool overwrite, World& world);
  TrainingRun(const TrainingRun&) = delete;
  TrainingRun& operator=(const TrainingRun&) = delete;

  // The whole check phase of `peftrun train`.
  static std::unique_ptr<TrainingRun> check(const Launch& launch, bool overwrite, World& world);

  const Job& job() const { return job_; }
  const OutputFolder* output() const { return output_ ? &*output_ : nullptr; }  // Only the root has one.
  bool is_finished() const { return is_finished_; }

  // For a finished run: sends them what they lack of it.
  void catch_up_trackers() const;
  // Attaches the adapter to the loaded model, and initializes it unless the run resumes.
  void attach(ShardedModel& model);
  // Claims the folder, once that is done.
  std::unique_ptr<ActiveRun> begin(ShardedModel& model, AnswerJudge& judge);
  // Writes the adapter and its card.
  void save(ShardedModel& model, const RunResult& result);

  // Whether output.merged asks for a merge that the folder lacks.
  bool needs_merge();
  std::string merge();
  // Throws if an adapter that the run builds on was replaced meanwhile.
  void check_inputs_unchanged();
  std::string next_commands() const;

 private:
  World& world_;
  Job job_;
  std::optional<OutputFolder> output_;
  bool is_finished_ = false;
};

}  // namespace peftrun
