#pragma once

#include <vector>

#include "data/prompts.hpp"
#include "generate/generation_config.hpp"
#include "train/job.hpp"

namespace peftrun {

struct GenerationJob {
  Job job;  // All its adapters are frozen ones.
  Tokenizer tokenizer;
  std::vector<Prompt> prompts;
  GenerationConfig generation;
  int64_t max_tokens = 0;
};

// The check phase of generation. All ranks must call it.
GenerationJob check_generation(const GenerationRequest& request, World& world);

}  // namespace peftrun
