#include "emulator/tensors.hpp"

#include <c10/cuda/CUDACachingAllocator.h>

#include "emulator/memory.hpp"
#include "emulator/streams.hpp"
#include "emulator/trace.hpp"

namespace emulator {
namespace {

namespace allocator = c10::cuda::CUDACachingAllocator;

void follow(const allocator::TraceEntry& entry) {
  static size_t live_bytes = 0;
  static size_t most_bytes = 0;
  const auto lock = lock_gpu();
  void* begin = std::bit_cast<void*>(entry.addr_);
  const size_t bytes = entry.size_;
  if (entry.action_ == allocator::TraceEntry::SEGMENT_ALLOC) {
    Memory::instance().close(begin);
  } else if (entry.action_ == allocator::TraceEntry::ALLOC) {
    Stream::of(entry.stream_).enqueue([=] { Memory::instance().open(begin, bytes); });
    live_bytes += bytes;
    if (live_bytes > most_bytes) trace("tensor_peak", R"("bytes":{})", most_bytes = live_bytes);
  } else if (entry.action_ == allocator::TraceEntry::FREE_COMPLETED) {
    Stream::of(entry.stream_).enqueue([=] { Memory::instance().close(begin); });
    live_bytes -= bytes;
  }
}

}  // namespace

void follow_libtorch_tensors() {
  static std::atomic_flag is_following;
  if (allocator::get()->initialized() && !is_following.test_and_set())
    allocator::attachAllocatorTraceTracker(follow);
}

}  // namespace emulator
