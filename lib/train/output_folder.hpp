#pragma once

#include <string>
#include <vector>

#include "train/checkpoint_folders.hpp"
#include "train/job.hpp"
#include "train/metrics.hpp"
#include "train/progress.hpp"
#include "train/run_record.hpp"
#include "train/train_state.hpp"

namespace peftrun {

constexpr const char* kMergedFolder = "merged";
constexpr const char* kEventsFolder = "runs";

// A run's output folder. Only the root rank has one, so the hosts need not share a disk.
class OutputFolder {
 public:
  // Looks, and writes nothing. Throws InputError if the folder cannot be written, is too small or is in use,
  // or, without `overwrite`, if it holds another run or files that this one would replace. The job must
  // outlive it.
  OutputFolder(const Job& job, bool overwrite);

  bool holds_finished_run() const { return finished_; }

  // The newest whole one, if the run goes on.
  std::optional<fs::path> checkpoint_to_continue() const;

  // Creates the folder, removes what an earlier run wrote unless this one continues it, and records this one
  // as unfinished.
  void begin();

  fs::path metrics_file() const { return path_ / kMetricsFile; }
  fs::path events_folder() const { return path_ / kEventsFolder; }

  // Older ones go only once it is whole. Returns its folder.
  fs::path save_checkpoint(const Progress& progress, const NamedTensors& state, const AdapterSpec& adapter,
                           const History& history) const;

  // Every file is written and checked before the first appears, and the record says "finished" last.
  void save(const AdapterSpec& adapter, const History& history);

 private:
  void refuse_inputs() const;
  std::optional<StoredRun> find_run() const;
  void choose_checkpoint(const StoredRun& run);
  void refuse_foreign_files() const;
  std::vector<std::string> own_files() const;
  std::vector<StagedFile> stage_loadable(const fs::path& folder, const AdapterSpec& adapter) const;

  const Job& job_;
  fs::path path_;
  CheckpointFolders checkpoints_;
  int64_t steps_ = 0;
  Descriptor lock_;
  bool finished_ = false;
  bool had_run_ = false;
  std::vector<std::string> earlier_files_;
  std::optional<int64_t> step_to_continue_;
  std::vector<int64_t> damaged_steps_;
};

}  // namespace peftrun
