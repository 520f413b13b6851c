// The runtime's device memory and pinned memory.
#include <sys/mman.h>

#include <unordered_map>

#include "emulator/api/device.hpp"
#include "emulator/fail.hpp"
#include "emulator/memory.hpp"
#include "emulator/streams.hpp"
#include "emulator/tensors.hpp"
#include "emulator/trace.hpp"

namespace emulator {
namespace {

size_t pinned_bytes = 0;

std::unordered_map<const void*, size_t>& allocation_bytes() {
  static auto* const sizes = new std::unordered_map<const void*, size_t>;
  return *sizes;
}

void open_allocation(void* begin, size_t bytes) {
  allocation_bytes()[begin] = bytes;
  Memory::instance().open(begin, bytes);
}

// Freeing waits for the whole device. Returns the size.
size_t close_allocation(const void* begin, const char* call) {
  const auto allocation = allocation_bytes().extract(begin);
  if (!allocation) fail("{} of {}, which is not allocated", call, begin);
  trace_host_wait(call);
  Stream::finish_all();
  Memory::instance().close(begin);
  return allocation.mapped();
}

}  // namespace

extern "C" {

cudaError_t cudaMalloc(void** begin, size_t bytes) {
  follow_libtorch_tensors();
  const auto lock = lock_gpu();
  use_device();
  *begin = nullptr;
  if (bytes == 0) return cudaSuccess;
  if (!Memory::instance().take(bytes)) return record_error(cudaErrorMemoryAllocation);
  *begin = Memory::instance().reserve(bytes);
  open_allocation(*begin, bytes);
  return cudaSuccess;
}

cudaError_t cudaFree(void* begin) {
  const auto lock = lock_gpu();
  use_device();
  if (begin == nullptr) return cudaSuccess;
  const size_t bytes = close_allocation(begin, "cudaFree");
  Memory::instance().discard_contents(begin, bytes);
  Memory::instance().give_back(bytes);
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  const auto lock = lock_gpu();
  use_device();
  *free = Memory::instance().free_bytes();
  *total = settings().gpu.memory_bytes;
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void** begin, size_t bytes, unsigned /*flags*/) {
  const auto lock = lock_gpu();
  use_device();
  *begin = nullptr;
  if (bytes == 0) return cudaSuccess;
  void* mapped =
      ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapped == MAP_FAILED) return record_error(cudaErrorMemoryAllocation);
  open_allocation(*begin = mapped, bytes);
  trace("pinned", R"("bytes":{})", pinned_bytes += bytes);
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* begin) {
  const auto lock = lock_gpu();
  if (begin == nullptr) return cudaSuccess;
  const size_t bytes = close_allocation(begin, "cudaFreeHost");
  ::munmap(begin, bytes);
  trace("pinned", R"("bytes":{})", pinned_bytes -= bytes);
  return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  const auto lock = lock_gpu();
  *attributes = {.type = cudaMemoryTypeUnregistered};
  if (Memory::instance().is_device(pointer)) attributes->type = cudaMemoryTypeDevice;
  if (Memory::instance().is_pinned(pointer)) attributes->type = cudaMemoryTypeHost;
  return cudaGetDevice(&attributes->device);
}
}

}  // namespace emulator
