#include "ops/attention/cached_attention.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>

#include <catch2/generators/catch_generators.hpp>

#include "kernels/api/cached_attention.hpp"
#include "operands.hpp"

namespace peftrun {

TEST_CASE("decoding from pages continues a prefill as attention over the whole sequence does") {
  const Compute compute = on_device(at::kFloat, /*reference=*/GENERATE(false, true));
  // The prefill fits the ring, or has wrapped it already. Both decode on into the next page.
  const auto [window, ring] = GENERATE(table<int64_t, int64_t>({{0, 3}, {64, 1}, {70, 2}}));
  CAPTURE(compute.reference, window);
  constexpr int32_t kPrefill = 126;
  constexpr int32_t kTokens = 131;
  const AttentionShape shape{.heads = 4, .kv_heads = 2, .head_size = 12};
  const AttentionRule rule{0.3, window, 4, keyed_values({shape.heads}, 3).to(compute.device)};
  const Tensor qkv = keyed_values({kTokens, 8 * shape.head_size}, 1).mul(3).to(compute.device);
  const Tensor angles = keyed_values({kTokens, 4}, 2).mul(3).to(compute.device);
  const auto rotary = [&](int64_t begin, int64_t end) {
    return RotaryTable{angles.slice(0, begin, end).cos(), angles.slice(0, begin, end).sin()};
  };
  const auto columns = [&](int64_t begin, int64_t end) {
    const std::vector<Tensor> parts = qkv.slice(0, begin, end).split_with_sizes({48, 24, 24}, 1);
    return QkvColumns{parts[0], parts[1], parts[2]};
  };

  constexpr int64_t kOffset = 64;
  const std::vector<Tensor> pages = qkv.new_full({ring, kOffset + kernels::kPageTokens * 48}, NAN).unbind();
  const auto table = std::make_shared<PageTable>(PageTable{{&pages}, {kPrefill}});
  table->upload_addresses(compute.device);
  fill_caches(columns(0, kPrefill), shape, Sequences::from_boundaries({0, kPrefill}, compute.device),
              rotary(0, kPrefill), {table, kOffset}, compute);
  std::vector<Tensor> decoded;
  for (int64_t token = kPrefill; token < kTokens; ++token) {
    table->lengths = {token + 1};
    decoded.push_back(attend_cached(columns(token, token + 1), shape, rule,
                                    upload(std::vector{token}, compute.device), rotary(token, token + 1),
                                    {table, kOffset}, compute));
  }
  const Tensor whole = attention(qkv, shape, rule, Sequences::from_boundaries({0, kTokens}, compute.device),
                                 rotary(0, kTokens), on_device(at::kFloat, /*reference=*/true));
  CHECK(relative_error(at::cat(decoded), whole.slice(0, kPrefill)) < rounding_tolerance(at::kFloat));
}

}  // namespace peftrun
