#include <bit>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "emulator/ptx_tests/snippet.hpp"

namespace emulator::ptx::testing {
namespace {

struct Case {
  const char* code;
  uint64_t expected;
};

// Each leaves its result in %r0.
constexpr Case kWordCases[] = {
    // 1 + 2^-24 lies halfway between two floats.
    {"add.rn.f32 %r0, 0f3F800000, 0f33800000;", 0x3f800000},
    {"add.rp.f32 %r0, 0f3F800000, 0f33800000;", 0x3f800001},
    {"fma.rm.f32 %r0, 0fBF800000, 0f3F800000, 0fB3800000;", 0xbf800001},
    {"fma.rz.f32 %r0, 0fBF800000, 0f3F800000, 0fB3800000;", 0xbf800000},
    // (1 + 2^-12)^2 - 1 keeps its 2^-24 only if it is rounded once.
    {"fma.rn.f32 %r0, 0f3F800800, 0f3F800800, -1.0;", 0x3a000400},
    {"mul.f32 %r0, 0f00800000, 0.5;", 0x00400000},
    {"mul.ftz.f32 %r0, 0f00800000, 0.5;", 0},
    {"mul.ftz.f32 %r0, 0f80400000, 4.0;", 0x80000000},
    {"cvt.sat.f32.f32 %r0, 1.5;", 0x3f800000},
    {"max.f32 %r0, 0f7FC00000, -2.0;", 0xc0000000},
    {"min.f32 %r0, 0f00000000, 0f80000000;", 0x80000000},
    {"ex2.approx.ftz.f32 %r0, -3.0;", 0x3e000000},
    {"ex2.approx.f32 %r0, 0fFF800000;", 0},
    {"setp.ltu.f32 %p0, 0f7FC00000, 1.0; selp.u32 %r0, 7, 9, %p0;", 7},
    {"setp.ne.f32 %p0, 0f7FC00000, 1.0; selp.u32 %r0, 7, 9, %p0;", 9},
    {"set.le.u32.f16x2 %r0, 0x3c004000, 0x40003c00;", 0xffff0000},
    {"cvt.rni.s32.f32 %r0, 2.5;", 2},
    {"cvt.rmi.s32.f32 %r0, -2.5;", 0xfffffffd},
    {"cvt.rzi.s32.f32 %r0, 0f7F800000;", 0x7fffffff},
    {"cvt.rzi.u32.f32 %r0, -1.0;", 0},
    {"cvt.rn.f32.u32 %r0, 0xffffffff;", 0x4f800000},
    {"cvt.rz.f32.s32 %r0, 0x7fffffff;", 0x4effffff},
    {"cvt.rn.bf16x2.f32 %r0, 0f3F808000, 0f3F818000;", 0x3f803f82},  // Both are ties.
    {"cvt.rn.f16x2.f32 %r0, 65520.0, -0.5;", 0x7c00b800},
    {"cvt.rz.bf16.s32 %h0, 259; cvt.f32.bf16 %r0, %h0;", 0x43810000},
    {"cvt.rna.tf32.f32 %r0, 0f3F801000;", 0x3f802000},
    {"cvt.rn.tf32.f32 %r0, 0f3F801000;", 0x3f800000},
    {"fma.rn.bf16x2 %r0, 0x40004040, 0x40004040, 0x3f803f80;", 0x40a04120},  // 2 2 + 1 and 3 3 + 1
    {"cvt.s32.s8 %r0, 0x180;", 0xffffff80},
    {"mul.hi.s32 %r0, -2, 0x40000001;", 0xffffffff},
    {"div.s32 %r0, -7, 2;", 0xfffffffd},
    {"rem.s32 %r0, -7, 2;", 0xffffffff},
    {"shr.s32 %r0, -8, 40;", 0xffffffff},
    {"shl.b32 %r0, 1, 32;", 0},
    {"add.s16 %h0, 0x7fff, 0x7fff; shr.u16 %h0, %h0, 1; cvt.u32.u16 %r0, %h0;", 0x7fff},
    {"shf.l.wrap.b32 %r0, 0xa0000000, 1, 36;", 0x1a},
    {"bfe.s32 %r0, 0x00000a00, 8, 4;", 0xfffffffa},
    {"bfi.b32 %r0, 0xff5, 0x11111111, 4, 8;", 0x11111f51},
    {"prmt.b32 %r0, 0x33221180, 0x77665544, 0x8407;", 0xff448077},
    {"lop3.b32 %r0, 0xf0, 0xcc, 0xaa, 0x6a;", 0x6a},
};

// Each leaves its result in %rd0.
constexpr Case kDoubleWordCases[] = {
    {"add.s64 %rd0, 0xffffffff, 1;", 0x100000000},
    {"mul.wide.s32 %rd0, -3, 0x40000000;", 0xffffffff40000000},
    {"mul.hi.u64 %rd0, -1, -1;", 0xfffffffffffffffe},
    {"shr.s64 %rd0, 0x8000000000000000, 36;", 0xfffffffff8000000},
    {"cvt.s64.s32 %rd0, 0x80000000;", 0xffffffff80000000},
    {"add.cc.u32 %r0, -1, 2; addc.u32 %r1, 5, 0; mov.b64 %rd0, {%r0, %r1};", 0x600000001},
    {"sub.cc.u32 %r0, 0, 1; subc.u32 %r1, 5, 0; mov.b64 %rd0, {%r0, %r1};", 0x4ffffffff},
    {"mad.lo.cc.u32 %r0, -1, -1, -1; madc.hi.u32 %r1, -1, -1, 0; mov.b64 %rd0, {%r0, %r1};",
     0xffffffff00000000},
    {"st.global.u8 [%words], 0xfe; ld.global.s8 %rd0, [%words];", 0xfffffffffffffffe},
    {"div.rn.f64 %rd0, 1.0, 3.0;", 0x3fd5555555555555},
};

uint32_t bits_of(int value) { return std::bit_cast<uint32_t>(static_cast<float>(value)); }

}  // namespace

TEST_CASE("an instruction gives the value worked out by hand") {
  const uint32_t threads = GENERATE(1, 32);  // A partial warp and a whole one take different paths.
  for (const auto& [code, expected] : kWordCases) {
    CAPTURE(code);
    CHECK(run({code + std::string("st.u32 [%words], %r0;"), "", threads}, {0})[0] == expected);
  }
  for (const auto& [code, expected] : kDoubleWordCases) {
    CAPTURE(code);
    const auto words = run({code + std::string("st.u64 [%words], %rd0;"), "", threads}, {0, 0});
    CHECK((uint64_t{words[1]} << 32 | words[0]) == expected);
  }
}

TEST_CASE("lanes that loop for different times meet again at a shuffle and at a barrier") {
  // Thread t sums 1 to t, swaps with its neighbour, and reads the mirrored thread's value from shared memory.
  const auto words = run({.body = R"(
      .shared .align 4 .b8 tile[256];
      mov.u32 %r0, 0;  mov.u32 %r1, %t;
    again:
      setp.eq.u32 %p0, %r1, 0;  @%p0 bra far;
      add.u32 %r0, %r0, %r1;  sub.u32 %r1, %r1, 1;  bra again;
    swap:
      shfl.sync.bfly.b32 %r0, %r0, 1, 31, -1;
      mov.u32 %r2, tile;  mad.lo.u32 %r3, %t, 4, %r2;  st.shared.u32 [%r3], %r0;
      setp.lt.u32 %p1, %t, 40;  bar.red.popc.u32 %r5, 0, %p1;
      mad.lo.s32 %r3, %t, -4, %r2;  ld.shared.u32 %r4, [%r3+252];
      mad.lo.u32 %r4, %r5, 10000, %r4;  st.global.u32 [%own], %r4;  ret;
    far:
      bra swap;)",
                          .threads = 64},
                         std::vector<uint32_t>(64));
  for (uint32_t thread = 0; thread < 64; ++thread) {
    const uint32_t source = (63 - thread) ^ 1;
    CHECK(words[thread] == 400000 + source * (source + 1) / 2);
  }
}

TEST_CASE("a vote does not wait for lanes that have exited") {
  const auto words = run({.body = R"(
      setp.ge.u32 %p0, %t, 8;  @%p0 bra done;
      setp.lt.u32 %p1, %t, 3;  vote.sync.ballot.b32 %r0, !%p1, -1;  st.u32 [%words], %r0;
      redux.sync.add.s32 %r1, %t, 0xff;  st.u32 [%words+4], %r1;
    done:)",
                          .threads = 32},
                         {0, 0});
  CHECK(words == std::vector<uint32_t>{0xf8, 28});
}

TEST_CASE("calls, tables of labels, module variables and atomics work together") {
  const auto words = run({.body = R"(
      targets: .branchtargets even, odd;
      and.b32 %r0, %t, 1;  brx.idx %r0, targets;
    even:
      { .param .b32 argument;  .param .b32 result;
        st.param.b32 [argument], %t;  call.uni (result), look_up, (argument);  ld.param.b32 %r1, [result]; }
      atom.global.add.u32 %r2, [%words], %r1;  ret;
    odd:
      red.global.max.s32 [%words+4], %t;)",
                          .definitions = R"(
      .const .align 2 .u16 primes[4] = {2, 3, 5, 7};
      .func (.param .b32 prime) look_up(.param .b32 index) {
        .reg .b32 %r<2>;  .reg .b64 %rd<1>;  // } is no end
        ld.param.b32 %r0, [index];  mad.wide.u32 %rd0, %r0, 2, primes;  ld.const.u16 %r1, [%rd0];
        st.param.b32 [prime], %r1;  ret;
      })",
                          .threads = 4,
                          .blocks = 3},
                         {0, 0});
  CHECK(words == std::vector<uint32_t>{3 * (2 + 5), 3});
}

TEST_CASE("shared and local memory start as NaN in every block") {
  const auto words = run({.body = R"(
      .shared .u32 common;  .local .u32 mine;
      ld.shared.u32 %r0, [common];  ld.local.u32 %r1, [mine];  st.v2.u32 [%words], {%r0, %r1};
      st.shared.u32 [common], 0;  st.local.u32 [mine], 0;)",
                          .blocks = 2},
                         {0, 0});
  CHECK(words == std::vector<uint32_t>{0xffffffff, 0xffffffff});
}

TEST_CASE("cp.async, ldmatrix and mma give a plain matmul") {
  // A[16, 16] and B[16, 8] in bfloat16, then C[16, 8] in float32, all row-major. D replaces C.
  const auto a = [](int row, int k) { return (row * 7 + k * 3) % 11 - 5; };
  const auto b = [](int k, int column) { return (k * 5 + column * 2) % 13 - 6; };
  const auto pair = [](int low, int high) { return bits_of(low) >> 16 | bits_of(high); };
  std::vector<uint32_t> words;
  words.reserve(320);
  for (int i = 0; i < 256; i += 2) words.push_back(pair(a(i / 16, i % 16), a(i / 16, i % 16 + 1)));
  for (int i = 0; i < 128; i += 2) words.push_back(pair(b(i / 8, i % 8), b(i / 8, i % 8 + 1)));
  for (int i = 0; i < 128; ++i) words.push_back(bits_of(i));
  words = run({.body = R"(
      mad.lo.u32 %r0, %t, 16, tiles;  mad.wide.u32 %rd0, %t, 16, %words;
      cp.async.cg.shared.global [%r0], [%rd0], 16;
      setp.lt.u32 %p0, %t, 16;  @%p0 cp.async.cg.shared.global [%r0+512], [%rd0+512], 16, 16;
      cp.async.wait_all;  bar.sync 0;
      and.b32 %r1, %t, 15;  and.b32 %r2, %t, 16;  mad.lo.u32 %r1, %r1, 32, %r2;  add.u32 %r1, %r1, tiles;
      ldmatrix.sync.aligned.x4.m8n8.shared.b16 {%r10, %r11, %r12, %r13}, [%r1];
      ldmatrix.sync.aligned.x2.trans.m8n8.shared.b16 {%r14, %r15}, [%r0+512];
      mad.wide.u32 %rd1, %t, 8, %words;
      ld.v2.f32 {%r20, %r21}, [%rd1+768];  ld.v2.f32 {%r22, %r23}, [%rd1+1024];
      mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32
        {%r20, %r21, %r22, %r23}, {%r10, %r11, %r12, %r13}, {%r14, %r15}, {%r20, %r21, %r22, %r23};
      st.v2.f32 [%rd1+768], {%r20, %r21};  st.v2.f32 [%rd1+1024], {%r22, %r23};)",
               .definitions = ".extern .shared .align 16 .b8 tiles[];",
               .threads = 32,
               .dynamic_shared_bytes = 768},
              words);
  for (int i = 0; i < 128; ++i) {
    int sum = i;
    for (int k = 0; k < 16; ++k) sum += a(i / 8, k) * b(k, i % 8);
    CHECK(std::bit_cast<float>(words[192 + i]) == static_cast<float>(sum));
  }
}

TEST_CASE("a kernel's parameters are aligned, and known without its body") {
  const auto module = load_module(
      ".entry k(.param .u8 a, .param .u64 .ptr .align 1 b, .param .u16 c, .param .align 16 .b8 d[20]) { @ }");
  std::vector<uint32_t> layout;
  for (const auto& [offset, bytes] : module->kernel("k").parameters())
    layout.insert(layout.end(), {offset, bytes});
  CHECK(layout == std::vector<uint32_t>{0, 1, 8, 8, 16, 2, 32, 20});
}

}  // namespace emulator::ptx::testing
