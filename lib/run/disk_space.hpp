#pragma once

#include "data/batching/batch_plan.hpp"
#include "run/run_info.hpp"

namespace peftrun {

// About how many bytes a run's files take.
struct OutputSizes {
  int64_t adapter = 0;  // With its tokenizer.
  int64_t checkpoint = 0;
  int64_t merged = 0;

  static OutputSizes of(const RunInfo& info);
};

// Throws InputError unless output.dir's disk can hold the run at its fullest. `reusable` bytes there are its
// own. Returns the bytes that it needs.
int64_t check_disk_space(const RunInfo& info, const BatchPlan& plan, int64_t reusable);

// Of the disk that would hold the folder. Some network and user-space file systems do not say.
std::optional<int64_t> free_bytes(const std::string& folder);

}  // namespace peftrun
