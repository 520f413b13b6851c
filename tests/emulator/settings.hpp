#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace emulator {

constexpr int64_t kKiB = 1024;
constexpr int64_t kMiB = 1024 * kKiB;

struct GpuModel {
  std::string_view key;  // As scripts/emulate takes it.
  std::string_view name;
  int capability;  // 90 for sm_90.
  int multiprocessors;
  int threads_per_multiprocessor;
  int64_t shared_bytes;  // The most that a block can opt in to.
  int64_t memory_bytes;
};

const GpuModel& gpu_model(std::string_view key);

// When queued work runs. Each is legal, so a right program gives the same result in all.
enum class Order {
  kEarly,        // At once.
  kLate,         // Only when something waits for it.
  kLateCompute,  // The default stream late, and the others at once.
};

// The EMULATOR_* variables, which docs/testing.md lists.
struct Settings {
  GpuModel gpu;
  std::vector<int> visible;  // The machine's GPUs that CUDA_VISIBLE_DEVICES leaves.
  int64_t taken_bytes;       // By other programs.
  bool is_dry;
  bool measures_traffic;
  Order order;
  std::string trace_folder;
  int rank;
};

const Settings& settings();

}  // namespace emulator
