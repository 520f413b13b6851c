#pragma once

#include <cstdint>

#include "config/fwd.hpp"
#include "config/values/schedule.hpp"

namespace peftrun {

// The learning rate of `step`, counted from 0, as transformers' schedules give it: with a warm-up, the first
// is 0.
double learning_rate_at(const TrainConfig& config, int64_t step, int64_t steps);

int64_t warmup_steps(const Warmup& warmup, int64_t steps);

}  // namespace peftrun
