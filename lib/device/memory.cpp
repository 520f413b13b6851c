#include "device/memory.hpp"

#include <ATen/ops/empty.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/alloc_cpu.h>
#include <malloc.h>

#include <cstdlib>

#include "core/console/meter.hpp"
#include "core/units.hpp"
#include "device/gpu.hpp"
#include "device/host_arena.hpp"

namespace peftrun {
namespace {

// Never destroyed, since a tensor may be freed while the process exits.
HostArena& arena() {
  static auto* const instance = new HostArena;
  return *instance;
}

class ArenaAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    constexpr size_t kSmallest = size_t{32} << 10U;
    void* block = bytes < kSmallest ? c10::alloc_cpu(bytes) : arena().allocate(bytes);
    return {block, block, raw_deleter(), at::Device(at::kCPU)};
  }

  // oneDNN's ops take bare pointers from the allocator, so one function must free them all.
  c10::DeleterFnPtr raw_deleter() const override {
    return [](void* block) {
      if (!arena().free(block)) c10::free_cpu(block);
    };
  }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
};

}  // namespace

void keep_freed_memory() {
  static ArenaAllocator allocator;
  c10::SetCPUAllocator(&allocator);
  // By default these two grow to 32 and 64 MiB, and MPI's freed buffers stay resident.
  ::mallopt(M_MMAP_THRESHOLD, 4 * kMiB);
  ::mallopt(M_TRIM_THRESHOLD, 8 * kMiB);
  // oneDNN and LibTorch's wrapper of it each keep the code for 1024 shapes of matmul, at 0.3 MiB a shape.
  // Batches and experts keep bringing new ones.
  ::setenv("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "48", /*overwrite=*/0);
  ::setenv("LRU_CACHE_CAPACITY", "48", /*overwrite=*/0);
}

void release_freed_memory(at::Device device) {
  arena().release_pages();
  ::malloc_trim(0);
  if (device.is_cuda()) gpu().release_cache();
}

int64_t peak_memory(at::Device device) { return device.is_cuda() ? gpu().peak_bytes() : peak_host_memory(); }

Tensor host_bytes(int64_t count, at::Device device) {
  return device.is_cuda() ? gpu().pinned_bytes(count) : at::empty({count}, at::kByte);
}

Pending start_copy(const Tensor& destination, const Tensor& source) {
  if (destination.is_cuda() != source.is_cuda()) return gpu().start_copy(destination, source);
  destination.copy_(source);
  return {};
}

void synchronize(at::Device device) {
  if (device.is_cuda()) gpu().synchronize();
}

}  // namespace peftrun
