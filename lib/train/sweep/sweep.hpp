#pragma once

#include "core/console/log.hpp"
#include "report/sweep_report.hpp"
#include "train/single_run.hpp"

namespace peftrun {

// One launch of a sweep. Each trial is an ordinary run, which starts, resumes or is found finished, and the
// trials of a wave are trained together over one base. All ranks must make the same calls.
class Sweep {
 public:
  // The check phase, of every trial. It writes nothing. The world must outlive it.
  Sweep(const Config& config, bool overwrite, World& world);

  bool is_finished() const { return report().is_finished(); }
  // Loads the base once, and trains the waves in turn. Returns why it stopped early, if it did.
  std::string train(StopRule& stop);

  // Only the root's has the trials' figures.
  SweepReport report() const;
  // Writes that beside the trials.
  void save_report() const;
  // For a sweep that was finished already: sends them what they lack of it.
  void catch_up_trackers();
  // Null if every trial has diverged.
  std::unique_ptr<TrainingRun> best_run();

 private:
  void start_checks(const Config& as_written, bool restarts, MemoryCheck memory);
  void check_trials(const std::map<std::string, std::string>& divergences);
  std::unique_ptr<TrainingRun> open_trial(size_t index);
  void read_history(size_t index, std::optional<int64_t> final_step);
  std::string train_wave(const std::vector<size_t>& indices, const ShardedModel& base, StopRule& stop);

  log::WithoutRepeats once_;  // Each trial's checks say much the same.
  World& world_;
  Config config_;
  bool overwrite_;
  std::set<std::string> to_replace_;  // Trials that are trained again, though they may be finished.
  std::optional<TrialJobs> jobs_;
  std::optional<AnswerJudge> judge_;
  std::vector<TrialReport> trials_;
  std::vector<std::unique_ptr<Trackers>> trackers_;  // Of earlier waves, so that the next need not wait.
};

}  // namespace peftrun
