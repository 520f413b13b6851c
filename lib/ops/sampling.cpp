#include "ops/sampling.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>

#include <cmath>

#include "kernels/api/sampling.hpp"

namespace peftrun {
namespace {

Tensor tempered(const Tensor& logits, float cap, const SamplingRule& rule) {
  const Tensor wide = logits.to(at::kFloat);
  return (cap > 0 ? (wide / cap).tanh_().mul_(cap) : wide) / rule.temperature;
}

// Float32 [rows]: the lowest logit that passes the filters. Its ties stay in.
Tensor least_logits(const Tensor& logits, float cap, const SamplingRule& rule) {
  const int64_t width = rule.top_k > 0 ? std::min(rule.top_k, logits.size(1)) : logits.size(1);
  std::vector<Tensor> parts;
  for (const Tensor& rows : logits.split(kRowsPerSort)) {
    const Tensor highest = std::get<0>(rows.topk(width));  // Sorted.
    const Tensor shares = tempered(highest, cap, rule).softmax(1);
    Tensor passes = shares >= shares.narrow(1, 0, 1) * rule.min_p;
    if (rule.top_p < 1) passes &= shares.cumsum(1) - shares < rule.top_p;
    parts.push_back(highest.gather(1, (passes.sum(1, /*keepdim=*/true) - 1).clamp_min(0)));
  }
  return at::cat(parts).view(-1).to(at::kFloat);
}

std::pair<Tensor, Tensor> race_reference(const Tensor& logits, float cap, const SamplingRule& rule,
                                         std::span<const uint64_t> keys, const Tensor& least) {
  std::vector<float> draws;
  for (const uint64_t key : keys) {
    for (uint32_t column = 0; column < logits.size(1); ++column)
      draws.push_back(kernels::race_draw(key, column));
  }
  const Tensor log_shares = tempered(logits, cap, rule).log_softmax(1);
  Tensor scores = log_shares.exp() / -(-upload(draws, logits.device()).view_as(logits)).log1p();
  if (least.defined()) scores.masked_fill_(logits < least.unsqueeze(1), 0);
  return {scores.argmax(1), -(log_shares.exp() * log_shares).sum(1)};
}

std::pair<Tensor, Tensor> race(const Tensor& logits, float cap, const SamplingRule& rule,
                               std::span<const uint64_t> keys, const Tensor& least) {
  const Tensor device_keys = upload(keys.data(), std::ssize(keys), at::kLong, logits.device());
  Tensor tokens = logits.new_empty({logits.size(0)}, at::kLong);
  Tensor entropy = logits.new_empty({logits.size(0)}, at::kFloat);
  kernels_for(logits).run(
      kernels::SampleTokens{.type = kernel_type(logits),
                            .logits = logits.data_ptr(),
                            .keys = static_cast<const uint64_t*>(device_keys.data_ptr()),
                            .least = static_cast<const float*>(data_or_null(least)),
                            .rows = logits.size(0),
                            .width = logits.size(1),
                            .inverse_temperature = static_cast<float>(1 / rule.temperature),
                            .cap = cap,
                            .tokens = tokens.data_ptr<int64_t>(),
                            .entropy = entropy.data_ptr<float>()});
  return {tokens, entropy};
}

}  // namespace

std::vector<DrawnToken> sample_tokens(const Tensor& logits, float cap, const SamplingRule& rule,
                                      std::span<const uint64_t> keys, const Compute& compute) {
  std::vector<DrawnToken> drawn(keys.size());
  if (keys.empty()) return drawn;
  const Tensor least = rule.filters() ? least_logits(logits, cap, rule) : Tensor();
  auto [tokens, entropy] = (compute.reference ? race_reference : race)(logits, cap, rule, keys, least);
  tokens = tokens.cpu();
  entropy = entropy.cpu();
  for (size_t i = 0; i < drawn.size(); ++i)
    drawn[i] = {static_cast<int32_t>(tokens.data_ptr<int64_t>()[i]), entropy.data_ptr<float>()[i]};
  return drawn;
}

}  // namespace peftrun
