#pragma once

#include <optional>
#include <string>

// Whether a process that finds no GPU should have found one, and why it did not.
namespace peftrun {

// The version of the host's NVIDIA kernel module, such as "550.54.15". WSL has none.
std::optional<std::string> nvidia_driver_version(const std::string& file = "/proc/driver/nvidia/version");

// Whether CUDA_VISIBLE_DEVICES hides every GPU, which is how a user asks for the CPU.
bool are_gpus_hidden();

// Why this process is meant to compute on a GPU, such as "Slurm gave this job GPUs (SLURM_JOB_GPUS=0,1)".
// `has_driver` is whether a build with CUDA has met an NVIDIA driver.
std::optional<std::string> reason_to_expect_gpu(bool has_driver);

// What is known when CUDA lists no GPU. CUDA's versions are numbers such as 13000, for 13.0.
struct CudaFailure {
  int runtime = 0;
  int supported = 0;  // The newest that the driver's library supports; 0 if there is no library.
  std::optional<std::string> driver;  // As from nvidia_driver_version().
  std::string error;

  bool has_driver() const { return supported > 0 || driver; }
  // The cause, the driver and the remedy.
  std::string explain() const;
};

std::string cuda_version_text(int version);

}  // namespace peftrun
