#pragma once

#include <string>
#include <vector>

#include "emulator/ptx/module.hpp"

namespace emulator::ptx::testing {

// Global memory of one allocation.
class Buffer final : public GlobalMemory {
 public:
  static constexpr uint64_t kAddress = 0x7000'0000'0000;

  explicit Buffer(std::span<uint32_t> words)
      : extent_{kAddress, kAddress + words.size_bytes(), std::as_writable_bytes(words).data()} {}

  Extent find(uint64_t address, bool /*writes*/) const override {
    return address >= extent_.begin && address < extent_.end ? extent_ : Extent{};
  }

 private:
  Extent extent_;
};

struct Snippet {
  std::string body;
  std::string definitions = {};  // At the module's level
  uint32_t threads = 1;
  uint32_t blocks = 1;
  size_t dynamic_shared_bytes = 0;
};

// Runs the snippet as `void probe(unsigned* words)`, and returns the words. It may use %r0-31, %rd0-7, %h0-7
// and %p0-7. %words is the buffer, %t the thread's index in its block, and %own the address of words[%t].
inline std::vector<uint32_t> run(const Snippet& snippet, std::vector<uint32_t> words) {
  const auto module = load_module(".version 9.0\n.target sm_90\n.address_size 64\n" + snippet.definitions +
                                  R"(
    .visible .entry _Z5probePj(.param .u64 .ptr .align 1 words) .maxntid 64, 1, 1 {
      .reg .b32 %r<32>, %t;  .reg .b64 %rd<8>, %words, %own;  .reg .b16 %h<8>;  .reg .pred %p<8>;
      ld.param.u64 %words, [words];
      mov.u32 %t, %tid.x;
      mad.wide.u32 %own, %t, 4, %words;
  )" + snippet.body + "\nret; }");
  const Launch launch{{snippet.blocks}, {snippet.threads}, snippet.dynamic_shared_bytes};
  module->kernel("_Z5probePj").run(launch, std::as_bytes(std::span(&Buffer::kAddress, 1)), Buffer(words));
  return words;
}

}  // namespace emulator::ptx::testing
