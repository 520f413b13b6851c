#pragma once

#include <hwy/targets.h>
#include <sys/mman.h>
#include <unistd.h>

#include <catch2/catch_test_macros.hpp>
#include <cstring>
#include <functional>
#include <set>
#include <stdexcept>
#include <string>

#include "kernels/cpu/backend.hpp"
#include "kernels/memory.hpp"

namespace peftrun::kernels {

// Each allocation ends where an unreadable page starts.
class FencedMemory final : public Memory {
 public:
  Allocation allocate(size_t bytes) override {
    const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
    const size_t usable = (bytes + page - 1) / page * page;
    void* start = mmap(nullptr, usable + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) throw std::runtime_error("mmap failed");
    std::byte* fence = static_cast<std::byte*>(start) + usable;
    if (mprotect(fence, page, PROT_NONE) != 0) throw std::runtime_error("mprotect failed");
    return {fence - bytes, [=](std::byte*) { munmap(start, usable + page); }};
  }
  void upload(void* to, const void* from, size_t bytes) override { std::memcpy(to, from, bytes); }
  void download(void* to, const void* from, size_t bytes) override { std::memcpy(to, from, bytes); }
};

inline void on_each_instruction_set(const std::function<void()>& test) {
  const int64_t supported = hwy::SupportedTargets();
  const std::string best = cpu_instruction_set();
  std::set<std::string> seen;
  // A better target has a lower bit.
  for (int64_t allowed = supported; allowed != 0; allowed &= allowed - 1) {
    hwy::SetSupportedTargetsForTest(allowed);
    if (!seen.insert(cpu_instruction_set()).second) continue;
    INFO(cpu_instruction_set());
    test();
  }
  hwy::SetSupportedTargetsForTest(0);
  CHECK(cpu_instruction_set() == best);
  if ((supported & HWY_AVX2) != 0) CHECK(seen.contains("AVX2"));
  if ((supported & HWY_AVX3) != 0) CHECK(seen.contains("AVX3"));
}

}  // namespace peftrun::kernels
