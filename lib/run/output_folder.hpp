#pragma once

#include <string>
#include <vector>

#include "data/batching/batch_plan.hpp"
#include "run/checkpoint_folders.hpp"
#include "run/progress.hpp"
#include "run/result_files.hpp"
#include "run/run_info.hpp"

namespace peftrun {

// A run's output folder. Only the root rank has one, so the hosts need not share a disk.
class OutputFolder {
 public:
  // Looks, and only clears a finished run of temporary files. Throws InputError if the folder cannot be
  // written, is too small or is in use, or, without `overwrite`, if it holds another run or files that this
  // one would replace.
  OutputFolder(const RunInfo& info, const BatchPlan& plan, bool overwrite);

  bool holds_finished_run() const { return finished_; }
  bool holds_same_run() const { return is_same_run_; }
  // Of a finished run: the step whose adapter it saved, if it says.
  std::optional<int64_t> final_step() const { return earlier_.recorded().final_step; }
  // What the run will add to its disk, at most.
  int64_t needed_bytes() const { return needed_bytes_; }
  bool holds_whole_merge() const { return earlier_.has_merge_of_adapter(/*must_be_whole=*/true); }

  // The newest whole one, if the run resumes.
  std::optional<fs::path> checkpoint_to_resume() const;

  // Creates the folder, removes what an earlier run wrote unless this one resumes it, and records this one
  // as unfinished. `events` names TensorBoard's file.
  void begin(const std::string& events);

  int64_t steps_per_epoch() const { return steps_per_epoch_; }
  fs::path metrics_file() const { return path_ / kMetricsFile; }
  fs::path events_file() const { return path_ / kEventsFolder / files_.events; }
  // Stays while the run is resumed, and changes when it is replaced.
  const std::string& tracking_id() const { return files_.tracking_id; }

  // Returns its folder. `metrics` is the text of the metrics file so far.
  fs::path save_checkpoint(const Progress& progress, const std::map<std::string, Tensor>& state,
                           const AdapterSpec& adapter, const std::string& metrics) const;
  const CheckpointFolders& checkpoints() const { return checkpoints_; }
  // All but the newest output.keep, and but for the `spared` one.
  void remove_old_checkpoints(std::optional<int64_t> spared) const;

  // Every file is written and checked before the first appears, and the record says "finished" last.
  void save(const AdapterSpec& adapter, int64_t step, const std::string& loss_chart,
            const std::string& model_card);

  // Notes that the merge in merged/ is the run's own.
  void record_merge() const { record_file(path_, merge_record_name()); }

 private:
  void refuse_inputs() const;
  std::optional<StoredRun> find_run() const;
  [[noreturn]] void refuse_other_run(const StoredRun& run) const;
  void choose_checkpoint(const StoredRun& run);
  void refuse_foreign_files() const;
  bool stays(const std::string& name) const;
  std::vector<std::string> own_files() const;
  std::vector<std::string> claimed_files() const;
  std::vector<StagedFile> stage_loadable(const fs::path& folder, const AdapterSpec& adapter) const;

  RunInfo info_;
  fs::path path_;
  CheckpointFolders checkpoints_;
  int64_t steps_ = 0;
  int64_t needed_bytes_ = 0;
  int64_t steps_per_epoch_ = 0;
  Descriptor lock_;
  bool finished_ = false;
  bool overwrite_;
  bool had_run_ = false;
  bool is_same_run_ = false;
  std::optional<int64_t> extended_from_;  // The final step of the finished run that this makes longer.
  ResultFiles earlier_;                   // As the folder's record has them.
  RunFiles files_;                        // For this run's record.
  std::optional<int64_t> step_to_resume_;
  std::vector<int64_t> damaged_steps_;
};

}  // namespace peftrun
