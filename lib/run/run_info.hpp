#pragma once

#include "job/job.hpp"

namespace peftrun {

// What a run's files say of its job, which must outlive this.
struct RunInfo {
  const Config& config;
  const JobInputs& inputs;
  const ModelSetup& model;
  at::ScalarType dtype;

  static RunInfo of(const Job& job) {
    return {job.config, job.inputs, job.model, job.placement.compute.dtype};
  }
};

}  // namespace peftrun
