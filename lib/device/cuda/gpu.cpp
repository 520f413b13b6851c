#include "device/gpu.hpp"

#include <ATen/Context.h>
#include <ATen/ops/from_blob.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAFunctions.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>

#include "core/error.hpp"
#include "core/units.hpp"
#include "device/cuda/streams.hpp"
#include "device/cuda/torch_settings.hpp"
#include "device/missing_gpu.hpp"
#include "kernels/cuda/backend.hpp"

namespace peftrun {
namespace {

GpuInfo describe(int index) {
  cudaDeviceProp properties{};
  cuda::check(cudaGetDeviceProperties(&properties, index), "cudaGetDeviceProperties");
  const auto uuid = std::bit_cast<std::array<unsigned char, sizeof(cudaUUID_t)>>(properties.uuid);
  return {.name = properties.name,
          .uuid = fmt::format("{:02x}", fmt::join(uuid, "")),
          .capability = 10 * properties.major + properties.minor,
          .memory_bytes = static_cast<int64_t>(properties.totalGlobalMem)};
}

// Makes a GPU current, which creates this process's context on it, and returns what other programs hold
// there.
int64_t enter_gpu(int index) {
  size_t free_bytes = 0;
  size_t total_bytes = 0;
  cudaError_t status = cudaSetDevice(index);
  if (status == cudaSuccess) status = cudaMemGetInfo(&free_bytes, &total_bytes);
  if (status == cudaErrorMemoryAllocation || status == cudaErrorDevicesUnavailable) {
    throw InputError(
        "cannot open GPU {}: {}, so other programs hold it; end those that nvidia-smi lists, or "
        "choose another with CUDA_VISIBLE_DEVICES",
        index, cudaGetErrorString(status));
  }
  cuda::check(status, "opening the GPU");
  // CUDA does not tell our context's size, which the memory plan allows for already. So this much of the
  // memory in use is taken to be ours. The plan's allowance is larger, and the rest of it is for cuBLAS.
  constexpr int64_t kLargestContext = 768 * kMiB;
  return std::max<int64_t>(0, static_cast<int64_t>(total_bytes - free_bytes) - kLargestContext);
}

class CudaGpu final : public Gpu {
 public:
  // The device must be current, and LibTorch's CUDA state set up.
  CudaGpu(c10::DeviceIndex index, int64_t held_bytes, bool has_expandable_segments)
      : index_(index),
        info_(describe(index)),
        held_bytes_(held_bytes),
        has_expandable_segments_(has_expandable_segments),
        copy_stream_(c10::cuda::getStreamFromPool(/*isHighPriority=*/false, index)),
        kernels_(kernels::make_cuda_backend(c10::cuda::getDefaultCUDAStream(index).stream())),
        kernel_memory_(kernels::make_cuda_memory(c10::cuda::getDefaultCUDAStream(index).stream())) {}

  const GpuInfo& info() const override { return info_; }
  int64_t held_bytes() const override { return held_bytes_; }
  bool has_expandable_segments() const override { return has_expandable_segments_; }
  const kernels::Backend& kernels() const override { return kernels_; }
  kernels::Memory& kernel_memory() override { return *kernel_memory_; }

  Tensor pinned_bytes(int64_t count) override {
    void* bytes = nullptr;
    if (const cudaError_t status = cudaHostAlloc(&bytes, count, cudaHostAllocDefault);
        status != cudaSuccess) {
      throw RunError("cannot pin {} of host memory for distributed.offload: {}; free some, or use more hosts",
                     format_bytes(count), cudaGetErrorString(status));
    }
    return at::from_blob(
        bytes, {count}, [](void* pinned) { cudaFreeHost(pinned); }, at::TensorOptions(at::kByte));
  }

  Pending start_copy(const Tensor& destination, const Tensor& source) override {
    return cuda::run_beside(copy_stream_, cuda::Event(), {destination, source},
                            [&] { destination.copy_(source, /*non_blocking=*/true); });
  }

  void synchronize() override { cuda::check(cudaDeviceSynchronize(), "work on the GPU"); }

  Marker queue_marker() override {
    // Another thread's current device would be the first.
    const auto make_current = [index = index_] { cuda::check(cudaSetDevice(index), "cudaSetDevice"); };
    make_current();
    const cuda::Event event;
    event.record(c10::cuda::getDefaultCUDAStream(index_));
    return [make_current, event] {
      make_current();
      return event.is_reached();
    };
  }

  int64_t peak_bytes() const override {
    return c10::cuda::CUDACachingAllocator::getDeviceStats(index_).reserved_bytes.front().peak;  // Over all
                                                                                                 // pools.
  }

  void release_cache() override { c10::cuda::CUDACachingAllocator::emptyCache(); }

 private:
  c10::DeviceIndex index_;
  GpuInfo info_;
  int64_t held_bytes_;
  bool has_expandable_segments_;
  c10::cuda::CUDAStream copy_stream_;
  kernels::Backend kernels_;
  std::unique_ptr<kernels::Memory> kernel_memory_;
};

std::unique_ptr<Gpu>& opened_gpu() {
  static std::unique_ptr<Gpu> instance;
  return instance;
}

// The newest CUDA that the driver supports, or 0 without one.
int supported_version() {
  int version = 0;
  cudaDriverGetVersion(&version);
  return version;
}

}  // namespace

bool built_with_cuda() { return true; }

std::string cuda_versions() {
  const int driver = supported_version();
  return fmt::format("{} ({})", cuda_version_text(CUDART_VERSION),
                     driver == 0 ? "no driver" : "driver " + cuda_version_text(driver));
}

GpuSurvey survey_gpus() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status != cudaSuccess || count == 0) {
    const CudaFailure failure{CUDART_VERSION, supported_version(), nvidia_driver_version(),
                              cudaGetErrorString(status == cudaSuccess ? cudaErrorNoDevice : status)};
    return {.why_none = failure.explain(), .why_expected = reason_to_expect_gpu(failure.has_driver())};
  }
  GpuSurvey survey;
  for (int index = 0; index < count; ++index) survey.visible.push_back(describe(index));
  return survey;
}

int64_t bytes_held_by_others(int index) {
  ensure(opened_gpu() == nullptr, "only a process that has opened no GPU looks at one");
  const int64_t held = enter_gpu(index);
  cuda::check(cudaDeviceReset(), "cudaDeviceReset");  // Ends this process's context, and touches no other.
  return held;
}

void open_gpu(int index) {
  if (opened_gpu() != nullptr) {  // A command may check more than one job.
    int current = -1;
    cuda::check(cudaGetDevice(&current), "cudaGetDevice");
    return ensure(current == index, "a process opens one GPU");
  }
  // Made current first, so that nothing creates a context on another rank's GPU.
  const int64_t held_bytes = enter_gpu(index);
  at::globalContext().lazyInitDevice(at::kCUDA);
  const bool expands = cuda::use_expandable_segments();
  cuda::keep_gemm_precision();
  opened_gpu() = std::make_unique<CudaGpu>(static_cast<c10::DeviceIndex>(index), held_bytes, expands);
}

Gpu& gpu() {
  ensure(opened_gpu() != nullptr, "the GPU is opened before it is used");
  return *opened_gpu();
}

}  // namespace peftrun
