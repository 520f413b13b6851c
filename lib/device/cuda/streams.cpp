#include "device/cuda/streams.hpp"

#include <c10/cuda/CUDAGuard.h>

#include "core/error.hpp"

namespace peftrun::cuda {

void check(cudaError_t status, const char* call) {
  if (status == cudaSuccess) return;
  throw RunError("{} failed: {}; run `peftrun doctor` on this host", call, cudaGetErrorString(status));
}

Event::Event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "cudaEventCreateWithFlags");
  event_.reset(event, cudaEventDestroy);  // CUDA keeps a destroyed event until it is reached.
}

void Event::record(cudaStream_t stream) const {
  check(cudaEventRecord(event_.get(), stream), "cudaEventRecord");
}

void Event::block(cudaStream_t stream) const {
  check(cudaStreamWaitEvent(stream, event_.get(), 0), "cudaStreamWaitEvent");
}

bool Event::is_reached() const {
  const cudaError_t status = cudaEventQuery(event_.get());
  if (status != cudaErrorNotReady) check(status, "work on the GPU");
  return status == cudaSuccess;
}

c10::cuda::CUDAStream collective_stream() {
  // With high priority, a collective's few blocks start ahead of those of a GEMM that fills the GPU.
  static const c10::cuda::CUDAStream stream = c10::cuda::getStreamFromPool(/*isHighPriority=*/true);
  return stream;
}

Pending run_beside(c10::cuda::CUDAStream stream, const Event& done, std::vector<Tensor> tensors,
                   const std::function<void()>& enqueue) {
  const c10::cuda::CUDAStream compute = c10::cuda::getDefaultCUDAStream(stream.device_index());
  const Event ready;
  ready.record(compute);
  ready.block(stream);
  const c10::cuda::CUDAStreamGuard guard(stream);
  enqueue();
  done.record(stream);
  return Pending([done, compute, tensors = std::move(tensors)] { done.block(compute); });
}

}  // namespace peftrun::cuda
