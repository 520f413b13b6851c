// The decisions about GPUs that need none: when one is expected, when one has hung, and what to tell the
// user.
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <chrono>
#include <cstdlib>
#include <future>
#include <map>

#include "comm/liveness/gpu_watchdog.hpp"
#include "comm/nccl_remedy.hpp"
#include "core/files/scratch_folder.hpp"
#include "core/stopwatch.hpp"
#include "core/units.hpp"
#include "device/missing_gpu.hpp"
#include "planner/memory_choice.hpp"

namespace peftrun {
namespace {

using Catch::Matchers::ContainsSubstring;
using namespace std::chrono_literals;

// While it lives, these are the only variables that speak of GPUs.
class GpuVariables {
 public:
  explicit GpuVariables(const std::map<std::string, std::string>& variables = {}) {
    for (const char* name : kNames) {
      if (const char* value = std::getenv(name)) before_[name] = value;
    }
    set_only(variables);
  }
  GpuVariables(const GpuVariables&) = delete;
  GpuVariables& operator=(const GpuVariables&) = delete;
  ~GpuVariables() { set_only(before_); }

 private:
  static constexpr std::array kNames{"CUDA_VISIBLE_DEVICES", "SLURM_JOB_GPUS", "SLURM_STEP_GPUS",
                                     "SLURM_GPUS_ON_NODE"};

  static void set_only(const std::map<std::string, std::string>& variables) {
    for (const char* name : kNames) ::unsetenv(name);
    for (const auto& [name, value] : variables) ::setenv(name.c_str(), value.c_str(), 1);
  }

  std::map<std::string, std::string> before_;
};

std::string reason_with(const std::map<std::string, std::string>& variables, bool has_driver) {
  const GpuVariables scope(variables);
  return reason_to_expect_gpu(has_driver).value_or("none");
}

}  // namespace

TEST_CASE("a GPU is expected where the job was given one, or there is a driver and none is hidden") {
  CHECK(reason_with({}, false) == "none");
  CHECK(reason_with({}, true) == "this host has an NVIDIA driver");
  CHECK(reason_with({{"SLURM_JOB_GPUS", "0"}}, false) == "Slurm gave this job GPUs (SLURM_JOB_GPUS=0)");
  CHECK_THAT(reason_with({{"SLURM_STEP_GPUS", "2,3"}}, false), ContainsSubstring("SLURM_STEP_GPUS=2,3"));
  CHECK_THAT(reason_with({{"SLURM_GPUS_ON_NODE", "8"}}, false), ContainsSubstring("SLURM_GPUS_ON_NODE=8"));
  CHECK_THAT(reason_with({{"CUDA_VISIBLE_DEVICES", "0"}}, false),
             ContainsSubstring("CUDA_VISIBLE_DEVICES=0"));
  CHECK(reason_with({{"SLURM_GPUS_ON_NODE", "0"}, {"CUDA_VISIBLE_DEVICES", "NoDevFiles"}}, false) == "none");
  for (const char* hidden : {"", "-1", "none"}) {
    CHECK(reason_with({{"CUDA_VISIBLE_DEVICES", hidden}}, true) == "none");
    CHECK_THAT(reason_with({{"SLURM_JOB_GPUS", "0"}, {"CUDA_VISIBLE_DEVICES", hidden}}, true),
               ContainsSubstring("Slurm"));
  }
}

TEST_CASE("the driver's version is read from either kind of kernel module") {
  const ScratchFolder folder;
  const auto version_in = [&](const std::string& text) {
    return nvidia_driver_version(folder.write("version", text + "\nGCC version:  gcc version 12.3.0\n"));
  };
  CHECK(version_in("NVRM version: NVIDIA UNIX x86_64 Kernel Module  550.54.15  Tue Mar  5 2024") ==
        "550.54.15");
  CHECK(version_in("NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  570.144  Release") == "570.144");
  CHECK_FALSE(nvidia_driver_version(folder.path() / "absent"));
}

TEST_CASE("a failure of CUDA names the driver, and a remedy that would work") {
  const GpuVariables none;
  CHECK(
      CudaFailure{13000, 12040, "550.54.15", "insufficient"}.explain() ==
      "CUDA 13.0 finds none: NVIDIA driver 550.54.15 is too old, since it supports CUDA up to 12.4; upgrade "
      "it to 580 or later, or build peftrun with PEFTRUN_CUDA_VERSION=12");
  CHECK(CudaFailure{13000, 11040, "470.57", ""}.explain().ends_with("upgrade it to 580 or later"));
  CHECK(CudaFailure{12090, 11040, "470.57", ""}.explain().ends_with("upgrade it to 525 or later"));
  // A driver for 12.4 runs 12.9, so its age is not the cause.
  CHECK_THAT((CudaFailure{12090, 12040, "550.54.15", "system not yet initialized"}.explain()),
             ContainsSubstring("driver 550.54.15 (for CUDA 12.4): system not yet initialized"));
  CHECK_THAT((CudaFailure{13000, 0, "580.65.06", ""}.explain()), ContainsSubstring("docker --gpus all"));
  CHECK_THAT((CudaFailure{13000, 0, {}, ""}.explain()), ContainsSubstring("has no NVIDIA driver"));
  CHECK(CudaFailure{13000, 12040, {}, ""}.has_driver());
  CHECK_FALSE(CudaFailure{13000, 0, {}, ""}.has_driver());
}

TEST_CASE("NCCL's known failures get their remedies") {
  const auto remedy = [](const char* warning) { return std::string(nccl_remedy(warning)); };
  CHECK_THAT(remedy("Cuda failure 101 'invalid device ordinal'"), ContainsSubstring("--gpus-per-node"));
  CHECK_THAT(remedy("Cuda failure 217 'peer access is not supported between these two devices'"),
             ContainsSubstring("NCCL_CUMEM_HOST_ENABLE=0"));
  CHECK_THAT(remedy("failed to open CUDA IPC handle : 217 peer access is not supported"),
             ContainsSubstring("--gpus-per-node"));
  CHECK_THAT(remedy("Error while creating shared memory segment /dev/shm/nccl-x"),
             ContainsSubstring("shm-size"));
  CHECK_THAT(remedy(""), ContainsSubstring("NCCL_DEBUG=WARN"));
}

TEST_CASE("a job follows the GPU that has the least free memory") {
  Machine machine{.has_gpus = true};
  machine.add_gpu(24 * kGiB, 0);
  CHECK(describe_held_memory(machine).empty());
  machine.add_gpu(80 * kGiB, 60 * kGiB);
  machine.add_gpu(40 * kGiB, 10 * kGiB);
  CHECK(
      describe_need({.base = 22.0 * kGiB}, machine) ==
      "a rank needs about 22.0 GiB, and its GPU has 20.0 GiB free (other programs hold the rest of its 80.0 "
      "GiB)");
}

TEST_CASE("a GPU has hung when it reaches no marker within the timeout") {
  constexpr double kTimeout = 0.4;
  std::promise<std::string> failure;
  std::future<std::string> message = failure.get_future();
  const auto fail = [&](const Error& error) { failure.set_value(error.what()); };
  const Stopwatch stopwatch;

  SECTION("though CUDA's calls block too") {
    const std::shared_future<std::string> failed = message.share();
    const GpuWatchdog watchdog(kTimeout, [&] { return Marker([&] { return failed.get().empty(); }); }, fail);
    CHECK_THAT(failed.get(), ContainsSubstring("has finished no work for 0.4s"));
    CHECK(stopwatch.seconds() >= kTimeout);
  }
  SECTION("but not while it works through a queue that takes longer") {
    // Ten parts are queued at once, and take a quarter of the timeout each. The GPU hangs after the last.
    constexpr int kParts = 10;
    std::atomic<int> parts_queued = 0;
    const auto queue_marker = [&] {
      return Marker([&, parts = parts_queued.load()] {
        return parts <= kParts && stopwatch.seconds() >= parts * kTimeout / 4;
      });
    };
    GpuWatchdog watchdog(kTimeout, queue_marker, fail);
    while (++parts_queued <= kParts) watchdog.mark();
    message.wait();
    CHECK(stopwatch.seconds() >= kParts * kTimeout / 4 + 0.9 * kTimeout);
  }
  SECTION("and not when it has failed, which the main thread reports") {
    const GpuWatchdog watchdog(kTimeout, []() -> Marker { throw RunError("an illegal address"); }, fail);
    CHECK(message.wait_for(600ms) == std::future_status::timeout);
  }
}

}  // namespace peftrun
