#pragma once

#include "job/job.hpp"
#include "objective/objective.hpp"

namespace peftrun {

struct Evaluation {
  const ObjectiveKind& objective;
  Scores scores;
  int64_t examples = 0;
  int64_t trained_tokens = 0;
};

// The config's objective on its evaluation data, with the stored `adapter` if there is one. `training` is the
// request that would train the config. All ranks must call it.
Evaluation evaluate_adapter(const JobRequest& training, const std::optional<std::string>& adapter,
                            World& world);

}  // namespace peftrun
