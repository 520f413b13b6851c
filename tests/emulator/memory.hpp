#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>

#include "emulator/ptx/module.hpp"

namespace emulator {

// In a dry run only allocations up to this size have contents. They hold lengths and indices.
constexpr size_t kDryContentBytes = size_t{64} << 10U;

inline uint64_t address_of(const void* pointer) { return reinterpret_cast<uint64_t>(pointer); }

// The GPU's memory, and the pinned host memory that it can reach. Device addresses are unreadable, so host
// code that follows one crashes; their bytes are in a second mapping. Hold lock_gpu() for all but
// is_device().
class Memory final : public ptx::GlobalMemory {
 public:
  static Memory& instance();

  bool is_device(const void* pointer) const;
  bool is_pinned(const void* pointer) const;
  int64_t free_bytes() const;

  // Physical memory. take() is false if too little is free.
  bool take(size_t bytes);
  void give_back(size_t bytes);

  // Device addresses that nothing has had before, with a gap after them.
  void* reserve(size_t bytes);
  void discard_contents(const void* begin, size_t bytes);

  // Between these, work on the GPU may touch the bytes. They start as NaN, so that reading what nothing wrote
  // shows. close() returns their number, or 0 if nothing is open at `begin`.
  void open(void* begin, size_t bytes);
  size_t close(const void* begin);

  ptx::Extent find(uint64_t address) const;
  ptx::Extent find(uint64_t address, bool /*writes*/) const override { return find(address); }
  // Fails, naming `user`, unless they lie within one open allocation.
  std::span<std::byte> bytes(const void* begin, size_t count, const char* user) const;

 private:
  Memory();
  std::byte* contents(const void* pointer) const;

  std::byte* addresses_;
  std::byte* contents_;
  size_t reserved_ = 0;
  int64_t taken_ = 0;
  std::map<uint64_t, ptx::Extent> open_;
};

}  // namespace emulator
