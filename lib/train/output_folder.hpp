#pragma once

#include <string>
#include <vector>

#include "train/checkpoint_folders.hpp"
#include "train/job.hpp"
#include "train/metrics.hpp"
#include "train/progress.hpp"
#include "train/result_files.hpp"
#include "train/train_state.hpp"

namespace peftrun {

// A run's output folder. Only the root rank has one, so the hosts need not share a disk.
class OutputFolder {
 public:
  // Looks, and writes nothing. Throws InputError if the folder cannot be written, is too small or is in use,
  // or, without `overwrite`, if it holds another run or files that this one would replace. The job must
  // outlive it.
  OutputFolder(const Job& job, bool overwrite);

  bool holds_finished_run() const { return finished_; }
  bool holds_whole_merge() const { return earlier_.has_merge_of_adapter(/*must_be_whole=*/true); }

  // The newest whole one, if the run goes on.
  std::optional<fs::path> checkpoint_to_continue() const;

  // Creates the folder, removes what an earlier run wrote unless this one continues it, and records this one
  // as unfinished.
  void begin();

  fs::path metrics_file() const { return path_ / kMetricsFile; }
  fs::path events_file() const { return path_ / kEventsFolder / files_.events; }

  // Older ones go only once it is whole. Returns its folder.
  fs::path save_checkpoint(const Progress& progress, const NamedTensors& state, const AdapterSpec& adapter,
                           const History& history) const;

  // Every file is written and checked before the first appears, and the record says "finished" last.
  void save(const AdapterSpec& adapter, const History& history);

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

  const Job& job_;
  fs::path path_;
  CheckpointFolders checkpoints_;
  int64_t steps_ = 0;
  Descriptor lock_;
  bool finished_ = false;
  bool overwrite_;
  bool had_run_ = false;
  bool is_same_run_ = false;
  std::optional<int64_t> extended_from_;  // The steps of the finished run that this one makes longer.
  ResultFiles earlier_;                   // As the folder's record has them.
  RunFiles files_;                        // For this run's record.
  std::optional<int64_t> step_to_continue_;
  std::vector<int64_t> damaged_steps_;
};

}  // namespace peftrun
