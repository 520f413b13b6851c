#pragma once

#include "core/error.hpp"
#include "core/strings.hpp"
#include "device/gpu.hpp"

namespace peftrun {

// The first GPU if PEFTRUN_TEST_DEVICE is cuda, and else the CPU.
inline at::Device test_device() {
  static const at::Device device = [] {
    if (environment_variable("PEFTRUN_TEST_DEVICE") != "cuda") return at::Device(at::kCPU);
    if (const GpuSurvey survey = survey_gpus(); survey.visible.empty())
      throw InputError("PEFTRUN_TEST_DEVICE is cuda, but {}", survey.why_none);
    open_gpu(0);
    return at::Device(at::kCUDA, 0);
  }();
  return device;
}

}  // namespace peftrun
