#include "ops/attention/gpu_attention.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/_efficient_attention_backward.h>
#include <ATen/ops/_efficient_attention_forward.h>
#include <ATen/ops/_flash_attention_backward.h>
#include <ATen/ops/_flash_attention_forward.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>

#include "core/units.hpp"

namespace peftrun {
namespace {

// It is handed the output, so that only the groups' joined outputs are kept.
using GroupBackward = std::function<void(const Tensor& output, const Tensor& output_grad, const Qkv& grads)>;

struct AttendedGroup {
  Tensor output;
  GroupBackward backward;
  Tensor log_sums;  // Those that `backward` reads, as its kernel lays them out.
};

AttendedGroup attend_flash(const Qkv& in, const Tensor& bounds, int64_t longest, double scale,
                           int64_t window) {
  // How many keys a query sees before and after its own.
  const std::optional<int64_t> left = window > 0 ? std::optional(window - 1) : std::nullopt;
  const std::optional<int64_t> right = window > 0 ? std::optional<int64_t>(0) : std::nullopt;
  Tensor attended, log_sum, random_state, unused;
  std::tie(attended, log_sum, random_state, unused, std::ignore) =
      at::_flash_attention_forward(in.q, in.k, in.v, bounds, bounds, longest, longest, 0,
                                   /*is_causal=*/true, /*return_debug_mask=*/false, scale, left, right);
  return {attended,
          [=](const Tensor& output, const Tensor& output_grad, const Qkv& grads) {
            const auto [q_grad, k_grad, v_grad] = at::_flash_attention_backward(
                output_grad, in.q, in.k, in.v, output, log_sum, bounds, bounds, longest, longest, 0,
                /*is_causal=*/true, random_state, unused, scale, left, right);
            grads.q.copy_(q_grad);
            grads.k.copy_(k_grad);
            grads.v.copy_(v_grad);
          },
          log_sum};
}

// This kernel wants a batch dimension of 1, and as many heads in k and v as in q. Zeros that pad a head to a
// size that it takes change no score.
AttendedGroup attend_memory_efficient(const Qkv& in, const Tensor& bounds, int64_t longest, double scale) {
  constexpr int64_t kCausalFromTopLeft = 1;
  const int64_t heads = in.q.size(1);
  const int64_t head_size = in.q.size(2);
  const int64_t padding = round_up(head_size, kGpuHeadMultiple) - head_size;
  const auto widen = [=](const Tensor& x) {
    const Tensor repeated = x.unsqueeze(2).expand({-1, -1, heads / x.size(1), -1}).flatten(1, 2);
    return (padding > 0 ? at::constant_pad_nd(repeated, {0, padding}) : repeated).contiguous().unsqueeze(0);
  };
  const auto unpad = [=](const Tensor& x) { return x.squeeze(0).narrow(2, 0, head_size); };
  Tensor attended, log_sum, seed, offset;
  std::tie(attended, log_sum, seed, offset, std::ignore, std::ignore) = at::_efficient_attention_forward(
      widen(in.q), widen(in.k), widen(in.v), std::nullopt, bounds, bounds, longest, longest, 0,
      kCausalFromTopLeft, /*compute_log_sumexp=*/true, scale);
  return {unpad(attended),
          [=](const Tensor& output, const Tensor& output_grad, const Qkv& grads) {
            const auto [q_grad, k_grad, v_grad, bias_grad] = at::_efficient_attention_backward(
                widen(output_grad), widen(in.q), widen(in.k), widen(in.v), std::nullopt, widen(output),
                bounds, bounds, longest, longest, log_sum, 0, seed, offset, kCausalFromTopLeft,
                /*bias_requires_grad=*/false, scale);
            const auto sum_repeats = [&](const Tensor& x) {
              return unpad(x).unflatten(1, {in.k.size(1), -1}).sum(2);
            };
            grads.q.copy_(unpad(q_grad));
            grads.k.copy_(sum_repeats(k_grad));
            grads.v.copy_(sum_repeats(v_grad));
          },
          log_sum};
}

// A sink only enlarges a softmax's denominator. With the output and the log-sum-exp corrected for that, the
// kernels' backward passes need no change. Flash attention's are [heads, tokens], and the other kernel's
// [examples, heads, padded length].
void add_sinks(const AttendedGroup& attended, const Tensor& sinks, std::span<const int32_t> boundaries,
               GpuAttention kernel) {
  Tensor by_token = attended.log_sums;
  if (kernel == GpuAttention::kMemoryEfficient) {
    std::vector<Tensor> examples;
    for (size_t i = 0; i + 1 < boundaries.size(); ++i)
      examples.push_back(
          attended.log_sums[static_cast<int64_t>(i)].narrow(1, 0, boundaries[i + 1] - boundaries[i]));
    by_token = at::cat(examples, 1);
  }
  attended.output.mul_((by_token - sinks.unsqueeze(1)).sigmoid_().t().unsqueeze(2));
  attended.log_sums.copy_(attended.log_sums.logaddexp(sinks.unsqueeze(1)));
}

Tensor rows_of(const ExampleGroup& group, const Tensor& x) {
  return x.narrow(0, group.first_token, group.tokens);
}

Qkv rows_of(const ExampleGroup& group, const Qkv& x) {
  return {rows_of(group, x.q), rows_of(group, x.k), rows_of(group, x.v)};
}

int64_t padding_of(const ExampleGroup& group, GpuAttention kernel) {
  const int64_t tiles = group.count * kAttentionTile;
  if (kernel == GpuAttention::kFlash) return tiles;
  return tiles + group.count * round_up(group.longest, kAttentionTile) - group.tokens;
}

}  // namespace

// The rule is that of LibTorch's sdp_utils.cpp, for attention without dropout.
GpuAttention choose_gpu_attention(int capability, at::ScalarType dtype, int64_t head_size) {
  const bool has_little_shared_memory = (capability >= 86 && capability <= 89) || capability >= 120;
  const bool has_backward = !has_little_shared_memory || head_size <= 192 || head_size > 224;
  const bool has_flash = capability >= 80 && capability <= 121 && dtype != at::kFloat &&
                         head_size % kGpuHeadMultiple == 0 && head_size <= 256 && has_backward;
  return has_flash ? GpuAttention::kFlash : GpuAttention::kMemoryEfficient;
}

std::vector<ExampleGroup> group_examples(std::span<const int32_t> boundaries, GpuAttention kernel) {
  std::vector<ExampleGroup> groups;
  for (int64_t example = 0; example + 1 < std::ssize(boundaries); ++example) {
    const int64_t length = boundaries[example + 1] - boundaries[example];
    if (!groups.empty()) {
      ExampleGroup& last = groups.back();
      const ExampleGroup grown{last.first, last.count + 1, last.first_token, last.tokens + length,
                               std::max(last.longest, length)};
      if (padding_of(grown, kernel) <= kMostAttentionPadding) {
        last = grown;
        continue;
      }
    }
    groups.push_back({example, 1, boundaries[example], length, length});
  }
  return groups;
}

Attended attend_on_gpu(const Qkv& inputs, const Sequences& sequences, GpuAttention kernel, double scale,
                       int64_t window, const Tensor& sinks) {
  const std::vector<ExampleGroup> groups = group_examples(sequences.boundaries, kernel);
  std::vector<Tensor> outputs;
  std::vector<GroupBackward> backwards;
  for (const ExampleGroup& group : groups) {
    Tensor bounds = sequences.device_boundaries.narrow(0, group.first, group.count + 1);
    if (group.first_token > 0) bounds = bounds - group.first_token;
    const Qkv part = rows_of(group, inputs);
    AttendedGroup attended = kernel == GpuAttention::kFlash
                                 ? attend_flash(part, bounds, group.longest, scale, window)
                                 : attend_memory_efficient(part, bounds, group.longest, scale);
    if (sinks.defined())
      add_sinks(attended, sinks, std::span(sequences.boundaries).subspan(group.first, group.count + 1),
                kernel);
    outputs.push_back(std::move(attended.output));
    backwards.push_back(std::move(attended.backward));
  }
  const Tensor output = outputs.size() == 1 ? outputs.front().contiguous() : at::cat(outputs);
  return {output, [=](const Tensor& output_grad, const Qkv& grads) {
            for (size_t i = 0; i < groups.size(); ++i)
              backwards[i](rows_of(groups[i], output), rows_of(groups[i], output_grad),
                           rows_of(groups[i], grads));
          }};
}

}  // namespace peftrun
