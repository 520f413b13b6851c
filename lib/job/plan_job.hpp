#pragma once

#include <optional>
#include <string>
#include <vector>

#include "job/job.hpp"
#include "planner/memory_choice.hpp"

namespace peftrun {

// The machine to plan for. What is unset is as here.
struct MachineOptions {
  std::optional<int> ranks;
  std::optional<int> ranks_per_host;
  std::optional<std::string> memory;
  std::optional<std::string> host_memory;
};

struct JobPlan {
  JobOutline job;
  Machine machine;
  MemoryChoice choice;
  std::optional<int64_t> steps;     // Unset if they follow from data that could not be had.
  std::vector<std::string> advice;  // Each makes the job fit, if it does not.
};

// Predicts a job without its weights. All ranks must call it, and only the root gets the plan.
std::optional<JobPlan> plan_job(const JobRequest& request, const MachineOptions& options, World& world);

}  // namespace peftrun
