#include "device/gpu.hpp"

#include <stdexcept>

#include "device/missing_gpu.hpp"

namespace peftrun {

bool built_with_cuda() { return false; }

std::string cuda_versions() { return {}; }

GpuSurvey survey_gpus() {
  // A driver alone is no sign here: whoever chose this build may have no use for the host's GPU.
  return {.why_none = "this peftrun was built without CUDA; build it with PEFTRUN_BUILD=cuda",
          .why_expected = reason_to_expect_gpu(/*has_driver=*/false)};
}

// The survey finds no GPU, so nothing reaches these.
int64_t bytes_held_by_others(int /*index*/) {
  throw std::logic_error("internal error: this build has no GPU");
}

void open_gpu(int /*index*/) { throw std::logic_error("internal error: this build has no GPU to open"); }

Gpu& gpu() { throw std::logic_error("internal error: this build has no GPU"); }

}  // namespace peftrun
