#include "device/cuda/torch_settings.hpp"

#include <ATen/Context.h>
#include <c10/core/AllocatorConfig.h>
#include <c10/cuda/CUDACachingAllocator.h>

#include <cstdlib>

#include "core/console/log.hpp"
#include "core/strings.hpp"
#include "device/allocator_options.hpp"

namespace peftrun::cuda {
namespace {

bool stays_off(std::string_view cause) {
  log::info("LibTorch's expandable segments are off ({}), so the memory plan allows for larger holes", cause);
  return false;
}

}  // namespace

bool use_expandable_segments() {
  const AllocatorOptions users = AllocatorOptions::from_environment();
  const std::string unplanned = join(users.unplanned, " and ");
  if (users.expandable_segments) {
    if (!unplanned.empty())
      log::warn("the memory plan does not count the allocator's {}, so the job may take more than planned",
                unplanned);
    return *users.expandable_segments;
  }
  if (!unplanned.empty()) {
    log::warn(
        "leaving out the allocator's {}, with which the job could take more GPU memory than planned; to keep "
        "that, add expandable_segments:False to the same variable",
        unplanned);
  }
  // LibTorch has parsed the environment by now. Each call resets just those options.
  const auto set = [](const char* value) {
    c10::CachingAllocator::setAllocatorSettings(fmt::format("expandable_segments:{}", value));
  };
  if (!expects_expandable_segments()) {
    set("False");
    return stays_off("WSL does not map GPU memory reliably");
  }
  set("True");
  try {
    // A GPU without virtual memory management, such as some vGPUs, fails at the first allocation.
    c10::cuda::CUDACachingAllocator::raw_delete(c10::cuda::CUDACachingAllocator::raw_alloc(1));
  } catch (const c10::Error& error) {
    set("False");
    return stays_off(error.what_without_backtrace());
  }
  return true;
}

void keep_gemm_precision() {
  // TF32 rounds operands to 10 bits. NVIDIA's containers set TORCH_ALLOW_TF32_CUBLAS_OVERRIDE, which changes
  // LibTorch's default, and cuBLAS reads a variable of its own. Replacing a value, unlike adding a variable,
  // is safe while other threads read the environment.
  at::globalContext().setAllowTF32CuBLAS(false);
  if (environment_variable("NVIDIA_TF32_OVERRIDE")) ::setenv("NVIDIA_TF32_OVERRIDE", "0", /*overwrite=*/1);
  // An adapter's gradient is a sum over all tokens, which cuBLAS would split and add up in 16 bits.
  at::globalContext().setAllowBF16ReductionCuBLAS(false);
  at::globalContext().setAllowFP16ReductionCuBLAS(false);
}

}  // namespace peftrun::cuda
