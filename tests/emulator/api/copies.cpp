// The runtime's copies and fills.
#include <algorithm>
#include <cstring>
#include <vector>

#include "emulator/api/device.hpp"
#include "emulator/dry/results.hpp"
#include "emulator/memory.hpp"
#include "emulator/streams.hpp"
#include "emulator/trace.hpp"

namespace emulator {
namespace {

enum class Place { kDevice, kPinned, kPageable };

Place place_of(const void* pointer) {
  if (Memory::instance().is_device(pointer)) return Place::kDevice;
  return Memory::instance().is_pinned(pointer) ? Place::kPinned : Place::kPageable;
}

const char* name_of(Place place) {
  return std::array{"device", "pinned", "pageable"}[static_cast<size_t>(place)];
}

cudaMemcpyKind kind_of(Place from, Place to) {
  if (from == Place::kDevice) return to == Place::kDevice ? cudaMemcpyDeviceToDevice : cudaMemcpyDeviceToHost;
  return to == Place::kDevice ? cudaMemcpyHostToDevice : cudaMemcpyHostToHost;
}

std::byte* bytes_at(const void* pointer, Place place, size_t count) {
  if (place == Place::kPageable) return static_cast<std::byte*>(const_cast<void*>(pointer));
  return Memory::instance().bytes(pointer, count, "a copy").data();
}

bool has_contents(size_t bytes) { return !settings().is_dry || bytes <= kDryContentBytes; }

void copy(void* destination, Place to, const void* source, Place from, size_t count) {
  std::byte* written = bytes_at(destination, to, count);
  const std::byte* read = bytes_at(source, from, count);
  if (settings().is_dry && kind_of(from, to) == cudaMemcpyDeviceToHost) {
    // Large pinned blocks are offloaded, and the host never reads them.
    if (to == Place::kPageable || has_contents(count)) invent_result({written, count});
  } else if (has_contents(count)) {
    std::memmove(written, read, count);
  }
}

}  // namespace

extern "C" {

// Pageable memory is read before the call returns, and writing it waits for the stream.
cudaError_t cudaMemcpyAsync(void* destination, const void* source, size_t count, cudaMemcpyKind kind,
                            cudaStream_t handle) {
  const auto lock = lock_gpu();
  use_device();
  if (count == 0) return cudaSuccess;
  const Place from = place_of(source);
  const Place to = place_of(destination);
  if (kind != cudaMemcpyDefault && kind != kind_of(from, to)) return record_error(cudaErrorInvalidValue);
  Stream& stream = Stream::of(handle);
  trace("copy", R"("stream":{},"from":"{}","to":"{}","bytes":{})", stream.id(), name_of(from), name_of(to),
        count);
  if (from == Place::kPageable && has_contents(count)) {
    const std::byte* first = bytes_at(source, from, count);
    stream.enqueue([=, staged = std::vector(first, first + count)] {
      copy(destination, to, staged.data(), from, count);
    });
  } else {
    stream.enqueue([=] { copy(destination, to, source, from, count); });
  }
  if (to == Place::kPageable) {
    trace_host_wait("cudaMemcpyAsync");
    stream.mark().reach();
  }
  return cudaSuccess;
}

cudaError_t cudaMemcpy(void* destination, const void* source, size_t count, cudaMemcpyKind kind) {
  const cudaError_t status = cudaMemcpyAsync(destination, source, count, kind, nullptr);
  return status == cudaSuccess ? cudaStreamSynchronize(nullptr) : status;
}

cudaError_t cudaMemsetAsync(void* destination, int value, size_t count, cudaStream_t handle) {
  Stream& stream = Stream::of(handle);
  trace("fill", R"("stream":{},"bytes":{})", stream.id(), count);
  stream.enqueue([=] {
    const std::span<std::byte> bytes = Memory::instance().bytes(destination, count, "cudaMemsetAsync");
    if (has_contents(count)) std::ranges::fill(bytes, static_cast<std::byte>(value));
  });
  return cudaSuccess;
}
}

}  // namespace emulator
