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
// own.
void check_disk_space(const RunInfo& info, const BatchPlan& plan, int64_t reusable);

}  // namespace peftrun
