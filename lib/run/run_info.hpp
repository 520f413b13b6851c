#pragma once

#include "config/config.hpp"
#include "engine/model_setup.hpp"
#include "job/job_inputs.hpp"

namespace peftrun {

// What a run's files say of its job, which must outlive this.
struct RunInfo {
  const Config& config;
  const JobInputs& inputs;
  const ModelSetup& model;
  at::ScalarType dtype;
};

}  // namespace peftrun
