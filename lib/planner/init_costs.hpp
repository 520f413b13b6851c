#pragma once

#include "planner/job_shape.hpp"
#include "planner/machine.hpp"
#include "planner/memory_settings.hpp"

namespace peftrun {

// The most that initialize_adapter() holds, on a rank that gets all of a block's SVDs.
struct InitCosts {
  double device = 0;  // For a CPU rank, all of it.
  double host = 0;

  static InitCosts of(const JobShape& job, const MemorySettings& settings, const Machine& machine);
};

}  // namespace peftrun
