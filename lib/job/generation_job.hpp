#pragma once

#include "generate/generate.hpp"
#include "job/job.hpp"

namespace peftrun {

struct GenerationJob {
  Job job;  // All its adapters are frozen ones.
  GenerationTask task;
};

// The check phase of generation. All ranks must call it.
GenerationJob check_generation(const GenerationRequest& request, World& world);

}  // namespace peftrun
