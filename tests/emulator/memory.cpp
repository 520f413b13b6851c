#include "emulator/memory.hpp"

#include <sys/mman.h>

#include <cstring>
#include <utility>

#include "emulator/fail.hpp"
#include "emulator/settings.hpp"
#include "emulator/trace.hpp"

namespace emulator {
namespace {

constexpr size_t kAddressBytes = size_t{8} << 40U;
constexpr size_t kPage = 4096;
constexpr int64_t kContextBytes = 512 * kMiB;  // Nominal: only a GPU can tell.

std::byte* map_addresses(int protection) {
  void* start =
      ::mmap(nullptr, kAddressBytes, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) fail("cannot map 8 TiB of addresses; lift `ulimit -v` and `ulimit -d`");
  ::madvise(start, kAddressBytes, MADV_DONTDUMP);
  return static_cast<std::byte*>(start);
}

}  // namespace

Memory::Memory() : addresses_(map_addresses(PROT_NONE)), contents_(map_addresses(PROT_READ | PROT_WRITE)) {}

Memory& Memory::instance() {
  static auto* const memory = new Memory;
  return *memory;
}

bool Memory::is_device(const void* pointer) const {
  return address_of(pointer) - address_of(addresses_) < kAddressBytes;
}

bool Memory::is_pinned(const void* pointer) const {
  return !is_device(pointer) && find(address_of(pointer)).bytes != nullptr;
}

std::byte* Memory::contents(const void* pointer) const {
  auto* byte = static_cast<std::byte*>(const_cast<void*>(pointer));
  return is_device(pointer) ? contents_ + (byte - addresses_) : byte;
}

int64_t Memory::free_bytes() const {
  return std::max<int64_t>(0, settings().gpu.memory_bytes - settings().taken_bytes - kContextBytes - taken_);
}

bool Memory::take(size_t bytes) {
  if (std::cmp_greater(bytes, free_bytes())) {
    trace("out_of_memory", R"("bytes":{})", bytes);
    return false;
  }
  taken_ += static_cast<int64_t>(bytes);
  trace("reserved", R"("bytes":{})", taken_);
  return true;
}

void Memory::give_back(size_t bytes) {
  taken_ -= static_cast<int64_t>(bytes);
  trace("reserved", R"("bytes":{})", taken_);
}

void* Memory::reserve(size_t bytes) {
  std::byte* begin = addresses_ + reserved_;
  reserved_ += (bytes / kPage + 2) * kPage;
  if (reserved_ > kAddressBytes) fail("device addresses, which are never reused, have run out");
  return begin;
}

void Memory::discard_contents(const void* begin, size_t bytes) {
  ::madvise(contents(begin), bytes, MADV_DONTNEED);
}

void Memory::open(void* begin, size_t bytes) {
  open_[address_of(begin)] = {address_of(begin), address_of(begin) + bytes, contents(begin)};
  if (!settings().is_dry) {
    std::memset(contents(begin), 0xff, bytes);
  } else if (bytes <= kDryContentBytes) {
    std::memset(contents(begin), 0, bytes);
  }
}

size_t Memory::close(const void* begin) {
  const auto closed = open_.extract(address_of(begin));
  return closed ? closed.mapped().end - closed.mapped().begin : 0;
}

ptx::Extent Memory::find(uint64_t address) const {
  const auto after = open_.upper_bound(address);
  if (after == open_.begin() || address >= std::prev(after)->second.end) return {};
  return std::prev(after)->second;
}

std::span<std::byte> Memory::bytes(const void* begin, size_t count, const char* user) const {
  const ptx::Extent allocation = find(address_of(begin));
  if (count > 0 && address_of(begin) + count > allocation.end) {
    fail("out-of-bounds access of {} bytes at {} by {}{}", count, begin, user,
         allocation.bytes == nullptr ? ": in its stream's order, no tensor is there yet or any more" : "");
  }
  return {contents(begin), count};
}

}  // namespace emulator
