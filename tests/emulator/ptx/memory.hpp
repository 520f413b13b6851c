#pragma once

#include <array>
#include <cstring>
#include <span>
#include <vector>

#include "emulator/ptx/address.hpp"
#include "emulator/ptx/module.hpp"
#include "emulator/ptx/warp.hpp"

namespace emulator::ptx {

class Variables;

// Shared and local memory start with all bits set, which is a NaN in every float format.
inline void poison(std::span<std::byte> bytes) {
  if (!bytes.empty()) std::memset(bytes.data(), 0xff, bytes.size());
}

struct Access {
  Space space = Space::kGeneric;
  uint32_t bytes = 0;
  uint32_t alignment = 1;
  bool writes = false;
};

// Everything that one launch can address. Each access is checked, and a bad one throws a LaneFault.
class Memory {
 public:
  using Pointers = std::array<std::byte*, kLanes>;

  Memory(const GlobalMemory& global, Variables& variables, std::span<const std::byte> arguments,
         const Program& program, size_t dynamic_shared_bytes);

  void poison_shared();

  // The bytes behind one lane's address.
  std::byte* locate(Warp& warp, int lane, uint64_t address, const Access& access);
  // The same for an operand `[register+offset]`. Only the pointers of `lanes` are valid.
  Pointers locate_all(Warp& warp, Mask lanes, const Operand& address, const Access& access);
  // A shortcut for a read of the kernel's parameters, aligned to its size. Null for any other access.
  const std::byte* find_argument(uint64_t address, uint32_t bytes) const {
    const uint64_t offset = address - start_of(Window::kParameters);
    const bool is_valid =
        offset < arguments_.size() && bytes <= arguments_.size() - offset && (offset & (bytes - 1)) == 0;
    return is_valid ? &arguments_[offset] : nullptr;
  }

 private:
  // The extent that `address` is meant for, which may not hold it. Local memory is given as lane 0's.
  Extent find(Warp& warp, uint64_t address, const Access& access);
  Extent find_global(uint64_t address, bool writes);

  const GlobalMemory& global_;
  Variables& variables_;
  std::vector<std::byte> arguments_;
  std::vector<std::vector<std::byte>> shared_;   // By slot
  std::array<std::array<Extent, 8>, 2> recent_;  // Read, and written. A kernel seldom uses more allocations.
  size_t next_evicted_ = 0;
};

}  // namespace emulator::ptx
