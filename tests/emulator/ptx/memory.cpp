#include "emulator/ptx/memory.hpp"

#include <algorithm>
#include <charconv>

#include "emulator/ptx/variables.hpp"

namespace emulator::ptx {
namespace {

uint64_t generic_address(uint64_t address, Space space) {
  return space == Space::kShared ? start_of(Window::kShared) + static_cast<uint32_t>(address) : address;
}

bool can_reach(const Access& access, Window window) {
  if (access.writes && window == Window::kParameters) return false;
  switch (access.space) {
    case Space::kGlobal:
      return window == Window::kGlobal || window == Window::kVariables;
    case Space::kLocal:
      return window == Window::kLocal;
    case Space::kParameter:  // A call's parameters are in local memory.
      return window == Window::kParameters || window == Window::kLocal;
    case Space::kConstant:
      return window == Window::kVariables;
    default:
      return true;
  }
}

bool holds(const Extent& extent, uint64_t address, uint32_t bytes) {
  return address >= extent.begin && address < extent.end && bytes <= extent.end - address;
}

size_t lane_stride(const Warp& warp, uint64_t address) {
  return window_of(address) == Window::kLocal ? warp.local.size() / kLanes : 0;
}

Extent extent_at(uint64_t begin, std::span<std::byte> bytes) {
  return {begin, begin + bytes.size(), bytes.data()};
}

// "write of 4 bytes at 0x40 in shared memory"
std::string describe(uint64_t address, const Access& access) {
  constexpr std::string_view kPlaces[] = {"global memory", "shared memory", "local memory",
                                          "the kernel's parameters", "a module's variable"};
  auto window = static_cast<size_t>(window_of(address));
  if (window >= std::size(kPlaces)) window = 0;
  char digits[16];
  char* end =
      std::to_chars(digits, std::end(digits), address - start_of(static_cast<Window>(window)), 16).ptr;
  std::string text = access.writes ? "write of " : "read of ";
  text.append(std::to_string(access.bytes)).append(access.bytes == 1 ? " byte" : " bytes");
  return text.append(" at 0x").append(digits, end).append(" in ").append(kPlaces[window]);
}

}  // namespace

Memory::Memory(const GlobalMemory& global, Variables& variables, std::span<const std::byte> arguments,
               const Program& program, size_t dynamic_shared_bytes)
    : global_(global),
      variables_(variables),
      arguments_(arguments.begin(), arguments.end()),
      shared_(kDynamicSharedSlot) {
  shared_.emplace_back(dynamic_shared_bytes);
  for (const uint32_t bytes : program.static_shared_bytes) shared_.emplace_back(bytes);
}

void Memory::poison_shared() {
  for (std::vector<std::byte>& slot : shared_) poison(slot);
}

Extent Memory::find_global(uint64_t address, bool writes) {
  auto& recent = recent_[writes ? 1 : 0];
  for (const Extent& extent : recent) {
    if (address - extent.begin < extent.end - extent.begin) return extent;
  }
  return recent[next_evicted_++ % recent.size()] = global_.find(address, writes);
}

Extent Memory::find(Warp& warp, uint64_t address, const Access& access) {
  const Window window = window_of(address);
  if (!can_reach(access, window)) return {};
  switch (window) {
    case Window::kGlobal:
      return find_global(address, access.writes);
    case Window::kShared: {
      const uint64_t slot = (address - start_of(window)) >> kSharedSlotShift;
      if (slot >= shared_.size()) return {};
      return extent_at(start_of(window) + (slot << kSharedSlotShift), shared_[slot]);
    }
    case Window::kLocal:
      return extent_at(start_of(window), std::span(warp.local).first(lane_stride(warp, address)));
    case Window::kParameters:
      return extent_at(start_of(window), arguments_);
    case Window::kVariables:
      return variables_.find(address);
  }
  return {};
}

std::byte* Memory::locate(Warp& warp, int lane, uint64_t address, const Access& access) {
  address = generic_address(address, access.space);
  const Extent extent = find(warp, address, access);
  if (!holds(extent, address, access.bytes))
    throw LaneFault{"out-of-bounds " + describe(address, access), lane};
  if ((address & (access.alignment - 1)) != 0)
    throw LaneFault{"misaligned " + describe(address, access), lane};
  return extent.bytes + (address - extent.begin) + lane * lane_stride(warp, address);
}

// The lanes of a warp nearly always lie near each other in one extent. So the first is checked in full, and
// the others by their distance from it, in 32-bit vectors. Any that fail that test are checked in full too.
Memory::Pointers Memory::locate_all(Warp& warp, Mask lanes, const Operand& address, const Access& access) {
  const int first = first_lane(lanes);
  const uint64_t anchor = generic_address(warp.get(address, first) + address.offset, access.space);
  const Extent extent = find(warp, anchor, access);
  const uint32_t alignment_bits = access.alignment - 1;
  Pointers pointers;
  Mask unchecked = lanes;
  if (holds(extent, anchor, access.bytes) && (anchor & alignment_bits) == 0) {
    const Row& low = warp.low(address);
    const Row& high = warp.high(address);
    const uint32_t first_low = low[first];
    const uint32_t first_high = high[first];
    const uint32_t high_bits = address.wide && access.space != Space::kShared ? ~0U : 0;
    // The least and the greatest low word that stay within the extent, without a carry into the high word.
    const uint32_t least = first_low - std::min<uint64_t>(anchor - extent.begin, first_low);
    const uint32_t most = first_low + std::min<uint64_t>(extent.end - access.bytes - anchor, ~first_low);
    Row outside;
    for (int lane = 0; lane < kLanes; ++lane) {
      const uint32_t differs =
          ((high[lane] ^ first_high) & high_bits) | ((low[lane] ^ first_low) & alignment_bits);
      outside[lane] =
          static_cast<uint32_t>(differs != 0) | static_cast<uint32_t>(low[lane] - least > most - least);
    }
    unchecked &= mask_of(outside);
    std::byte* base = extent.bytes + (anchor - extent.begin) - (first_low - least);
    for (int lane = 0; lane < kLanes; ++lane) pointers[lane] = base + (low[lane] - least);
    if (const size_t stride = lane_stride(warp, anchor); stride != 0) {
      for (int lane = 0; lane < kLanes; ++lane) pointers[lane] += lane * stride;
    }
  }
  for_each_lane(unchecked, [&](int lane) {
    pointers[lane] = locate(warp, lane, warp.get(address, lane) + address.offset, access);
  });
  return pointers;
}

}  // namespace emulator::ptx
