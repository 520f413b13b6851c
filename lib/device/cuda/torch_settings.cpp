#include "device/cuda/torch_settings.hpp"

#include <ATen/Context.h>
#include <c10/core/AllocatorConfig.h>
#include <c10/cuda/CUDACachingAllocator.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>

#include "core/log.hpp"
#include "core/strings.hpp"

namespace peftrun::cuda {
namespace {

bool has_user_chosen_segments() {
  return std::ranges::any_of(std::array{"PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF"},
                             [](const char* variable) {
                               const std::string options = environment_variable(variable).value_or("");
                               return options.find("expandable_segments") != std::string::npos ||
                                      options.find("cudaMallocAsync") != std::string::npos;
                             });
}

bool is_wsl() {
  std::error_code ignored;
  return std::filesystem::exists("/dev/dxg", ignored);
}

bool stays_off(std::string_view cause) {
  log::info("LibTorch's expandable segments are off ({}), so the memory plan allows for larger holes", cause);
  return false;
}

}  // namespace

// On WSL the first mappings may succeed and later ones fail, so no trial would tell.
bool expects_expandable_segments() {
  if (has_user_chosen_segments())
    return c10::CachingAllocator::AcceleratorAllocatorConfig::use_expandable_segments();
  return !is_wsl();
}

bool use_expandable_segments() {
  if (has_user_chosen_segments()) return expects_expandable_segments();
  if (is_wsl()) return stays_off("WSL does not map GPU memory reliably");

  // LibTorch has parsed the environment by now. Each call resets the options that it does not name, so the
  // user's are repeated.
  const std::string users = c10::CachingAllocator::getAllocatorSettings();
  const auto set = [&](const char* value) {
    c10::CachingAllocator::setAllocatorSettings(fmt::format("expandable_segments:{},{}", value, users));
  };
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
