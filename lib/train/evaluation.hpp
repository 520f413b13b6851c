#pragma once

#include "job/job.hpp"
#include "objective/objective.hpp"
#include "report/metrics.hpp"

namespace peftrun {

struct Evaluation {
  const ObjectiveKind& objective;
  EvalMetrics metrics;
  int64_t examples = 0;
  int64_t trained_tokens = 0;
  int64_t questions = 0;  // That were answered.
};

// The config's objective on its evaluation data, with the stored `adapter` if there is one. `training` is the
// request that would train the config. With `generates`, its scorers also judge answers, or exact_match does
// if it has none. All ranks must call it.
Evaluation evaluate_adapter(JobRequest training, const std::optional<std::string>& adapter, bool generates,
                            World& world);

}  // namespace peftrun
