#include "ops/sampling.hpp"

#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <cmath>

#include "core/random.hpp"
#include "operands.hpp"

namespace peftrun {

TEST_CASE("tokens are drawn as often as the filtered distribution says") {
  const Compute compute = on_device(at::kFloat, /*reference=*/GENERATE(false, true));
  // The shares are 1, 2, ... 11 sixty-sixths, and each rule keeps the likeliest few.
  const auto [rule, kept] =
      GENERATE(table<SamplingRule, int>({{{.temperature = 2}, 11},
                                         {{.temperature = 2, .top_k = 4}, 4},
                                         {{.temperature = 2, .top_p = 0.4}, 3},
                                         {{.temperature = 2, .top_k = 4, .top_p = 0.5}, 2},
                                         {{.temperature = 2, .min_p = 0.5}, 6}}));
  CAPTURE(compute.reference, kept);
  constexpr int kTokens = 11;
  const int draws = rule.filters() ? 400 : 20'000;
  std::vector<float> logits;
  double entropy = 0;
  for (int i = 1; i <= kTokens; ++i) {
    logits.push_back(2 * std::log(static_cast<float>(i)));
    entropy -= i / 66.0 * std::log(i / 66.0);
  }
  std::vector<uint64_t> keys(draws);
  for (int i = 0; i < draws; ++i) keys[i] = derive_key(7, i);
  const std::vector<DrawnToken> drawn =
      sample_tokens(upload(logits, compute.device).repeat({draws, 1}), 0, rule, keys, compute);
  CHECK_THAT(drawn.back().entropy, Catch::Matchers::WithinAbs(entropy, 1e-5));
  const int dropped = kTokens - kept;
  for (int id = 0; id < kTokens; ++id) {
    const double expected = id < dropped ? 0 : draws * (id + 1) / (66 - dropped * (dropped + 1) / 2.0);
    CHECK_THAT(std::ranges::count(drawn, id, &DrawnToken::id),
               Catch::Matchers::WithinAbs(expected, 4 * std::sqrt(expected)));
  }
}

}  // namespace peftrun
