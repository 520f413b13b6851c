#include "ops/attention/gpu_attention.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "../draws.hpp"
#include "core/units.hpp"

namespace peftrun {

TEST_CASE("flash attention is chosen only where a GPU has it") {
  CHECK(choose_gpu_attention(90, at::kBFloat16, 128) == GpuAttention::kFlash);
  CHECK(choose_gpu_attention(80, at::kHalf, 256) == GpuAttention::kFlash);
  CHECK(choose_gpu_attention(120, at::kBFloat16, 64) == GpuAttention::kFlash);
  for (const int capability : {86, 89, 120}) {
    CHECK(choose_gpu_attention(capability, at::kHalf, 256) == GpuAttention::kFlash);
    CHECK(choose_gpu_attention(capability, at::kHalf, 224) == GpuAttention::kMemoryEfficient);
  }
  CHECK(choose_gpu_attention(100, at::kHalf, 224) == GpuAttention::kFlash);
  CHECK(choose_gpu_attention(90, at::kHalf, 264) == GpuAttention::kMemoryEfficient);
  CHECK(choose_gpu_attention(75, at::kHalf, 128) == GpuAttention::kMemoryEfficient);
  CHECK(choose_gpu_attention(90, at::kFloat, 128) == GpuAttention::kMemoryEfficient);
  CHECK(choose_gpu_attention(90, at::kBFloat16, 100) == GpuAttention::kMemoryEfficient);
}

TEST_CASE("the groups of a micro-batch cover its examples in order, and bound the kernel's workspace") {
  const auto kernel = GENERATE(GpuAttention::kFlash, GpuAttention::kMemoryEfficient);
  for (uint64_t seed = 0; seed < 20; ++seed) {
    Draws draws(seed);
    std::vector<int32_t> boundaries{0};
    for (int64_t count = draws.between(1, 300); count > 0; --count)
      boundaries.push_back(boundaries.back() +
                           static_cast<int32_t>(draws.between(1, draws.one_of({20, 20, 9000}))));

    int64_t example = 0;
    for (const ExampleGroup& group : group_examples(boundaries, kernel)) {
      REQUIRE(group.first == example);
      int64_t longest = 0;
      for (; example < group.first + group.count; ++example)
        longest = std::max<int64_t>(longest, boundaries.at(example + 1) - boundaries[example]);
      CHECK(group.longest == longest);
      CHECK(group.first_token == boundaries[group.first]);
      CHECK(group.first_token + group.tokens == boundaries[example]);
      const int64_t padded =
          kernel == GpuAttention::kFlash ? group.tokens : group.count * round_up(longest, 128);
      CHECK(padded + 128 * group.count <= group.tokens + 4096);
    }
    CHECK(example + 1 == std::ssize(boundaries));
  }
  CHECK(group_examples(std::vector{0, 2048, 4096, 6144, 8000}, kernel).size() == 1);
}

}  // namespace peftrun
