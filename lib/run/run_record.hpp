#pragma once

#include <optional>
#include <string>
#include <vector>

#include "adapter/peft/trained_base.hpp"
#include "core/files/written_files.hpp"
#include "run/run_info.hpp"

// peftrun.json: which run a folder holds. docs/output.md has the format.
namespace peftrun {

struct RunFiles {
  std::vector<std::string> names;  // Of those that the run writes beside the record.
  // Of those that it has written whole. Unset in a record from before they were kept.
  std::optional<Checksums> checksums;
  std::string events;                 // The name of TensorBoard's file.
  std::string tracking_id;            // Finds the run in MLflow and W&B. Empty until it reports to one.
  std::optional<int64_t> final_step;  // Whose adapter a finished run has saved.
};

// `steps` are those planned.
std::string run_record_text(const RunInfo& info, int64_t steps, const RunFiles& files, bool finished);

// Adds the file's checksum to the folder's record, and leaves the rest of that as it is.
void record_file(const fs::path& folder, const std::string& name);

// A folder's record, seen from a job.
struct StoredRun {
  bool finished = false;
  int64_t steps = 0;
  bool is_extended = false;  // The job is this run with more steps.
  RunFiles files;
  std::vector<std::string> differences;  // Why it is another run than the job; none if it is the same.
  // If the tokens alone differ, and another release made them: its version.
  std::optional<std::string> tokenized_by;
};

// Nothing if the folder has no record. Throws InputError if it is damaged or from a later release.
std::optional<StoredRun> read_run_record(const fs::path& folder, const RunInfo& info, int64_t steps);

}  // namespace peftrun
