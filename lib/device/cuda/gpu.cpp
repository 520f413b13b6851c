#include "device/gpu.hpp"

#include <ATen/Context.h>
#include <ATen/ops/from_blob.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAFunctions.h>
#include <fmt/ranges.h>

#include <bit>

#include "core/error.hpp"
#include "core/units.hpp"
#include "device/cuda/streams.hpp"
#include "device/cuda/torch_settings.hpp"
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

class CudaGpu final : public Gpu {
 public:
  // The device must be current, and LibTorch's CUDA state set up.
  explicit CudaGpu(c10::DeviceIndex index)
      : index_(index),
        info_(describe(index)),
        copy_stream_(c10::cuda::getStreamFromPool(/*isHighPriority=*/false, index)),
        kernels_(kernels::make_cuda_backend(c10::cuda::getDefaultCUDAStream(index).stream())),
        kernel_memory_(kernels::make_cuda_memory(c10::cuda::getDefaultCUDAStream(index).stream())) {}

  const GpuInfo& info() const override { return info_; }
  const kernels::Backend& kernels() const override { return *kernels_; }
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

  int64_t peak_bytes() const override {
    return c10::cuda::CUDACachingAllocator::getDeviceStats(index_).reserved_bytes.front().peak;  // Over all
                                                                                                 // pools.
  }

  void release_cache() override { c10::cuda::CUDACachingAllocator::emptyCache(); }

 private:
  c10::DeviceIndex index_;
  GpuInfo info_;
  c10::cuda::CUDAStream copy_stream_;
  std::unique_ptr<kernels::Backend> kernels_;
  std::unique_ptr<kernels::Memory> kernel_memory_;
};

std::unique_ptr<Gpu>& opened_gpu() {
  static std::unique_ptr<Gpu> instance;
  return instance;
}

std::string version_text(int version) { return fmt::format("{}.{}", version / 1000, version % 1000 / 10); }

}  // namespace

bool built_with_cuda() { return true; }

std::string cuda_versions() {
  int driver = 0;
  cudaDriverGetVersion(&driver);
  return fmt::format("{} ({})", version_text(CUDART_VERSION),
                     driver == 0 ? "no driver" : "driver " + version_text(driver));
}

GpuSurvey survey_gpus() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status != cudaSuccess || count == 0) {
    return {.why_none = fmt::format(
                "CUDA {} finds none: {}; check nvidia-smi, the driver's version and CUDA_VISIBLE_DEVICES",
                cuda_versions(), cudaGetErrorString(status))};
  }
  GpuSurvey survey;
  for (int index = 0; index < count; ++index) survey.visible.push_back(describe(index));
  return survey;
}

void open_gpu(int index) {
  if (opened_gpu() != nullptr) {  // A command may check more than one job.
    int current = -1;
    cuda::check(cudaGetDevice(&current), "cudaGetDevice");
    return ensure(current == index, "a process opens one GPU");
  }
  // Made current first, so that nothing creates a context on another rank's card.
  cuda::check(cudaSetDevice(index), "cudaSetDevice");
  at::globalContext().lazyInitDevice(at::kCUDA);
  cuda::use_expandable_segments();
  cuda::keep_gemm_precision();
  opened_gpu() = std::make_unique<CudaGpu>(static_cast<c10::DeviceIndex>(index));
}

Gpu& gpu() {
  ensure(opened_gpu() != nullptr, "the GPU is opened before it is used");
  return *opened_gpu();
}

}  // namespace peftrun
