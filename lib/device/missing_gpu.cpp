#include "device/missing_gpu.hpp"

#include <fmt/format.h>

#include <cstdlib>
#include <fstream>

#include "core/strings.hpp"

namespace peftrun {
namespace {

constexpr const char* kVisibleDevices = "CUDA_VISIBLE_DEVICES";

// A driver runs every CUDA of its own major version, and of earlier ones.
int major_of(int version) { return version / 1000; }

std::string remedy_for_old_driver(int runtime, int supported) {
  if (major_of(runtime) == 12) return "upgrade it to 525 or later";
  return fmt::format("upgrade it{}{}", major_of(runtime) == 13 ? " to 580 or later" : "",
                     major_of(supported) == 12 ? ", or build peftrun with PEFTRUN_CUDA_VERSION=12" : "");
}

}  // namespace

std::optional<std::string> nvidia_driver_version(const std::string& file) {
  // "NVRM version: NVIDIA UNIX x86_64 Kernel Module  550.54.15  Tue Mar  5 ...", in varying words.
  std::ifstream text(file);
  for (std::string word; text >> word;) {
    if (word.find('.') != std::string::npos && word.find_first_not_of("0123456789.") == std::string::npos)
      return word;
  }
  return std::nullopt;
}

bool are_gpus_hidden() {
  const char* value = std::getenv(kVisibleDevices);
  if (value == nullptr) return false;
  const std::string_view list = value;
  return list.empty() || list.starts_with('-') || list == "none";
}

std::optional<std::string> reason_to_expect_gpu(bool has_driver) {
  for (const char* variable : {"SLURM_STEP_GPUS", "SLURM_JOB_GPUS"}) {
    if (const auto indices = environment_variable(variable))
      return fmt::format("Slurm gave this job GPUs ({}={})", variable, *indices);
  }
  if (const auto count = environment_variable("SLURM_GPUS_ON_NODE"); count && *count != "0")
    return fmt::format("Slurm gave this job GPUs (SLURM_GPUS_ON_NODE={})", *count);
  // Only after Slurm's word, since exporting a variable that is not set also hides them.
  if (are_gpus_hidden()) return std::nullopt;
  // Some versions of Slurm write this word for a job that has no GPU.
  if (const auto list = environment_variable(kVisibleDevices); list && *list != "NoDevFiles")
    return fmt::format("this job was given GPUs ({}={})", kVisibleDevices, *list);
  if (has_driver) return "this host has an NVIDIA driver";
  return std::nullopt;
}

std::string CudaFailure::explain() const {
  const std::string finds_none = fmt::format("CUDA {} finds none", cuda_version_text(runtime));
  const std::string name = driver ? "NVIDIA driver " + *driver : "the NVIDIA driver";
  if (are_gpus_hidden()) return fmt::format("{}: {} hides them all; unset it", finds_none, kVisibleDevices);
  if (!has_driver()) return finds_none + ": this host has no NVIDIA driver; install one, or use another host";
  if (supported == 0) {
    return fmt::format(
        "{}: {} is loaded, but its libcuda.so.1 is not found; install the driver's libraries, or start the "
        "container with its GPUs (docker --gpus all, apptainer --nv)",
        finds_none, name);
  }
  if (major_of(supported) < major_of(runtime)) {
    return fmt::format("{}: {} is too old, since it supports CUDA up to {}; {}", finds_none, name,
                       cuda_version_text(supported), remedy_for_old_driver(runtime, supported));
  }
  return fmt::format(
      "{} with {} (for CUDA {}): {}; check nvidia-smi and {}, and that the job asked its scheduler for GPUs",
      finds_none, name, cuda_version_text(supported), error, kVisibleDevices);
}

std::string cuda_version_text(int version) {
  return fmt::format("{}.{}", major_of(version), version % 1000 / 10);
}

}  // namespace peftrun
