#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "emulator/ptx_tests/snippet.hpp"

namespace emulator::ptx::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

constexpr auto kDefinitions = R"(
    .global .b8 text[6] = {105, 32, 60, 32, 110};  // "i < n"
    .global .b8 fatal[7] = {70, 65, 84, 65, 76, 10};
    .extern .shared .b8 dynamic[];
    .extern .func elsewhere();)";

// Empty if there is none. The buffer has 40 words.
std::string fault_of(const std::string& body, uint32_t threads = 32) {
  try {
    run({body, kDefinitions, threads, 2, 16}, std::vector<uint32_t>(40));
  } catch (const Fault& fault) {
    return fault.what();
  }
  return "";
}

struct FaultCase {
  const char* code;
  const char* message;
};

constexpr FaultCase kCases[] = {
    {"ld.global.u32 %r0, [%own+-4];", "out-of-bounds read of 4 bytes at 0x6ffffffffffc in global memory"},
    {"mad.wide.u32 %rd0, %t, 0x80000000, %words; ld.u8 %r0, [%rd0];", "thread (1, 0, 0)"},
    {"ld.global.v2.u32 {%r0, %r1}, [%own];", "misaligned read of 8 bytes at 0x700000000004"},
    {"atom.add.u32 %r0, [%own+36], 1;", "out-of-bounds write of 4 bytes at 0x7000000000a0"},
    {".shared .u32 a; .shared .u32 b; st.shared.u32 [b], 0; st.shared.u32 [a+4], 0;", "in shared memory"},
    {"ld.shared.u8 %r0, [dynamic+16];", "out-of-bounds read of 1 byte at"},
    {".local .align 4 .b8 stack[8]; st.local.u32 [stack+8], 0;", "at 0x8 in local memory"},
    {"ld.param.u32 %r0, [words+8];", "at 0x8 in the kernel's parameters"},
    {"ld.global.u8 %r0, [text+6];", "in a module's variable"},
    {"ld.local.u32 %r0, [%words];", "out-of-bounds read"},
    {"trap;", "trap"},
    {R"(.param .b64 a; .param .b32 line; st.param.b64 [a], text; st.param.b32 [line], 12;
        call __assertfail, (a, a, line, a, a);)",
     "device-side assert 'i < n' failed at i < n:12"},
    {".param .b64 a; .param .b32 r; st.param.b64 [a], fatal; call (r), vprintf, (a, a);", "printed 'FATAL'"},
    {"setp.eq.u32 %p0, %t, 0; @%p0 bar.sync 0; shfl.sync.idx.b32 %r0, %t, 0, 31, -1;",
     "deadlock: 'shfl.sync"},
    {"wgmma.fence.sync.aligned;", "'wgmma.fence.sync.aligned' is not implemented"},
    {"add.sat.s32 %r0, 1, 2;", "'add.sat.s32' is not implemented with '.sat'"},
    {"max.f32 %r0, 1.0, 2.0, 3.0;", "'max.f32' is not implemented with 4 operands"},
    {"mov.u64 %rd0, %clock64;", "'%clock64'"},
    {"call elsewhere, ();", "'elsewhere'"},
};

}  // namespace

TEST_CASE("a fault names the access, the block, the thread and the kernel") {
  CHECK(fault_of("mov.u32 %r0, %ctaid.x; mad.wide.u32 %rd0, %r0, 4, %own; st.global.u32 [%rd0], 0;", 40) ==
        "out-of-bounds write of 4 bytes at 0x7000000000a0 in global memory, in block (1, 0, 0), "
        "thread (39, 0, 0), in kernel probe(unsigned int*)");
}

TEST_CASE("each kind of fault says what it is") {
  for (const auto& [code, message] : kCases) {
    CAPTURE(code);
    CHECK_THAT(fault_of(code), ContainsSubstring(message) && ContainsSubstring("in kernel probe"));
  }
}

TEST_CASE("what no lane reaches is no fault") {
  CHECK(fault_of("bra over; wgmma.fence.sync.aligned; mov.u64 %rd0, %clock64; over:").empty());
  CHECK(fault_of("setp.gt.u32 %p0, %t, 99; @%p0 wgmma.fence.sync.aligned;").empty());
  CHECK(fault_of("setp.lt.u32 %p0, %t, 40; @%p0 st.u32 [%own], 0;", 64).empty());
}

TEST_CASE("a launch that cannot work is refused") {
  CHECK_THAT(fault_of("", 65), ContainsSubstring("too many threads for the launch bounds: 65"));
  const auto module = load_module(".entry hollow() { ret; }");
  CHECK_THROWS_WITH(module->kernel("hollow").run({}, {}, Buffer({})),
                    ContainsSubstring("empty") && ContainsSubstring("hollow"));
  CHECK_THROWS_WITH(module->kernel("absent"), ContainsSubstring("no kernel absent"));
}

}  // namespace emulator::ptx::testing
