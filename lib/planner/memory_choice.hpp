#pragma once

#include <string>
#include <vector>

#include "planner/trials_memory.hpp"

namespace peftrun {

// The fastest plan that the config allows and the machine has room for, or if there is none the leanest.
struct MemoryChoice {
  MemoryPlan plan;
  Footprint footprint;
  Traffic traffic;
  double fullness = 0;      // The share that it takes of the GPU or of the host, whichever is larger.
  std::vector<Wave> waves;  // The figures above are those of the one that takes the most memory.

  // For one job, or for a sweep's trials. These get the plan that they would have alone, so that none is
  // slowed to make room for another, and a wave takes as many as the memory that is then spare.
  static MemoryChoice make(std::span<const JobShape> trials, const MemorySettings& settings,
                           const Machine& machine);

  bool fits() const { return fullness <= 1; }
  // Whether an error in the prediction may matter.
  bool is_tight() const;
};

// The plan that the settings state, with the experts split if they must be, and with what each rank may spend
// on speed beside it.
MemoryPlan generation_plan(const JobShape& job, const MemorySettings& settings, const Machine& machine);

// Changes of which any one makes the job fit. There may be none.
std::vector<std::string> ways_to_fit(std::span<const JobShape> trials, const MemorySettings& settings,
                                     const Machine& machine);

// " free (other programs hold the rest of its 24.0 GiB)", to follow a GPU's size; empty for an idle GPU.
std::string describe_held_memory(const Machine& machine);

// "a rank needs about 30.1 GiB, and its GPU has 24.0 GiB", or the same of the host if that is fuller.
std::string describe_need(const Footprint& footprint, const Machine& machine);

// For when no one change is enough.
constexpr const char* kGeneralAdvice =
    "use more or larger devices, a smaller model, a lower adapter.rank or data.max_length, or fewer "
    "adapter.targets or adapter.modules_to_save";

// Throws InputError, with what to change, if the job cannot fit. It warns if the job barely does.
void require_fit(const MemoryChoice& choice, std::span<const JobShape> trials, const MemorySettings& settings,
                 const Machine& machine);

}  // namespace peftrun
