#include <cstring>
#include <new>
#include <utility>
#include <vector>

#include "tests/kernels/harness/scheduler.hpp"

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)

struct CUstream_st {
  std::vector<std::function<void()>> queued;
  std::span<const std::byte> watched;
  int64_t bytes_read = 0;  // Of those.
};

namespace peftrun::harness {

constexpr std::align_val_t kAlignment{256};  // As cudaMalloc's.

cudaStream_t stream() {
  static CUstream_st instance;
  return &instance;
}

void note_read(const void* from, size_t bytes) {
  const auto watched = stream()->watched;
  if (reinterpret_cast<uintptr_t>(from) - reinterpret_cast<uintptr_t>(watched.data()) < watched.size())
    stream()->bytes_read += static_cast<int64_t>(bytes);
}

int64_t count_reads(std::span<const std::byte> array) {
  stream()->watched = array;
  cudaStreamSynchronize(stream());
  stream()->watched = {};
  return std::exchange(stream()->bytes_read, 0);
}

cudaError_t enqueue(const cudaLaunchConfig_t& config, std::function<void()> thread_body) {
  const auto fits = [](const dim3& size, unsigned limit) {
    return size.x >= 1 && size.x <= limit && size.y == 1 && size.z == 1;
  };
  if (config.stream != stream()) return cudaErrorInvalidResourceHandle;
  if (!fits(config.gridDim, 0x7FFFFFFF) || !fits(config.blockDim, 1024)) return cudaErrorInvalidConfiguration;
  if (config.dynamicSmemBytes > kMaxSharedBytes) return cudaErrorInvalidValue;
  stream()->queued.emplace_back([config, body = std::move(thread_body)] { run_grid(config, body); });
  return cudaSuccess;
}

}  // namespace peftrun::harness

const char* cudaGetErrorString(cudaError_t error) {
  constexpr const char* kTexts[] = {"no error", "invalid argument", "invalid configuration argument",
                                    "invalid resource handle"};
  return kTexts[error];
}

cudaError_t cudaMalloc(void** pointer, size_t bytes) {
  *pointer = ::operator new(bytes, peftrun::harness::kAlignment);
  return cudaSuccess;
}

// As in CUDA, this waits for the device.
cudaError_t cudaFree(void* pointer) {
  cudaStreamSynchronize(peftrun::harness::stream());
  ::operator delete(pointer, peftrun::harness::kAlignment);
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind /*kind*/,
                            cudaStream_t stream) {
  if (stream != peftrun::harness::stream()) return cudaErrorInvalidResourceHandle;
  stream->queued.emplace_back([=] { std::memcpy(to, from, bytes); });
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  if (stream != peftrun::harness::stream()) return cudaErrorInvalidResourceHandle;
  for (const auto& work : std::exchange(stream->queued, {})) work();
  return cudaSuccess;
}

// Finding uses after return takes megabytes for each fiber, and the leak check fails where tracing is
// forbidden.
extern "C" const char* __asan_default_options() { return "detect_stack_use_after_return=0:detect_leaks=0"; }

// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
