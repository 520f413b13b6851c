#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "device/compute.hpp"
#include "device/pending.hpp"

// What peftrun needs of CUDA. CMake links cuda/ or no_cuda.cpp, so no caller holds an #ifdef.
namespace peftrun {

namespace kernels {
class Memory;
}

struct GpuInfo {
  std::string name;
  std::string uuid;    // The same in every process, whatever CUDA_VISIBLE_DEVICES says.
  int capability = 0;  // 90 for sm_90.
  int64_t memory_bytes = 0;
};

struct GpuSurvey {
  std::vector<GpuInfo> visible;
  std::string why_none;                     // With its remedy, when `visible` is empty.
  std::optional<std::string> why_expected;  // Set if there is none, though the job is meant to have one.
};

// Tells whether a GPU has reached a point in its queue of work.
using Marker = std::function<bool()>;

// The GPU that this process computes on.
class Gpu {
 public:
  virtual ~Gpu() = default;
  virtual const GpuInfo& info() const = 0;
  // As bytes_held_by_others() was when the GPU was opened.
  virtual int64_t held_bytes() const = 0;
  virtual bool has_expandable_segments() const = 0;
  virtual const kernels::Backend& kernels() const = 0;
  virtual kernels::Memory& kernel_memory() = 0;
  // Page-locked host bytes of exactly this size; LibTorch's pool would round it up to a power of two.
  virtual Tensor pinned_bytes(int64_t count) = 0;
  // Copies between the host and the device on a stream of its own.
  virtual Pending start_copy(const Tensor& destination, const Tensor& source) = 0;
  virtual void synchronize() = 0;
  // Behind the compute queued so far. Any thread may call it, and ask the result.
  virtual Marker queue_marker() = 0;
  virtual int64_t peak_bytes() const = 0;
  // Returns LibTorch's cached blocks to the driver.
  virtual void release_cache() = 0;
};

bool built_with_cuda();

// "13.0 (driver 13.1)"; empty in a build without CUDA.
std::string cuda_versions();

GpuSurvey survey_gpus();

// The memory that other programs hold on a visible GPU; 0 on an idle one. It takes a CUDA context there for a
// moment, and is for a process that opens no GPU.
int64_t bytes_held_by_others(int index);

// Makes a visible GPU this process's own, as CUDA's current device is. Call it once.
void open_gpu(int index);

// Only after open_gpu().
Gpu& gpu();

}  // namespace peftrun
