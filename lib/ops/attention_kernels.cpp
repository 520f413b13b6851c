#include "ops/attention_kernels.hpp"

#include <ATen/ops/_efficient_attention_backward.h>
#include <ATen/ops/_efficient_attention_forward.h>
#include <ATen/ops/_flash_attention_backward.h>
#include <ATen/ops/_flash_attention_forward.h>
#include <ATen/ops/constant_pad_nd.h>

#include "core/units.hpp"
#include "device/gpu.hpp"
#include "ops/cpu_attention.hpp"
#include "ops/tiled_attention.hpp"

namespace peftrun {
namespace {

constexpr int64_t kGpuHeadMultiple = 8;  // The GPU kernels read heads in 16-byte pieces.

Attended attend_flash(const Qkv& in, const Sequences& sequences, double scale, int64_t window) {
  // How many keys a query sees before and after its own.
  const std::optional<int64_t> left = window > 0 ? std::optional(window - 1) : std::nullopt;
  const std::optional<int64_t> right = window > 0 ? std::optional<int64_t>(0) : std::nullopt;
  const Tensor bounds = sequences.device_boundaries;
  const int64_t longest = sequences.longest;
  const auto saved =
      at::_flash_attention_forward(in.q, in.k, in.v, bounds, bounds, longest, longest, 0,
                                   /*is_causal=*/true, /*return_debug_mask=*/false, scale, left, right);
  return {std::get<0>(saved), [=](const Tensor& output_grad, const Qkv& grads) {
            const auto& [output, log_sum, random_state, unused, debug_mask] = saved;
            const auto [q_grad, k_grad, v_grad] = at::_flash_attention_backward(
                output_grad, in.q, in.k, in.v, output, log_sum, bounds, bounds, longest, longest, 0,
                /*is_causal=*/true, random_state, unused, scale, left, right);
            grads.q.copy_(q_grad);
            grads.k.copy_(k_grad);
            grads.v.copy_(v_grad);
          }};
}

// This kernel wants a batch dimension of 1, and as many heads in k and v as in q. Zeros that pad a head to a
// size that it takes change no score.
Attended attend_memory_efficient(const Qkv& in, const Sequences& sequences, double scale) {
  constexpr int64_t kCausalFromTopLeft = 1;
  const Tensor bounds = sequences.device_boundaries;
  const int64_t longest = sequences.longest;
  const int64_t heads = in.q.size(1);
  const int64_t head_size = in.q.size(2);
  const auto widen = [=](const Tensor& x) {
    const Tensor repeated = x.unsqueeze(2).expand({-1, -1, heads / x.size(1), -1}).flatten(1, 2);
    return at::constant_pad_nd(repeated, {0, round_up(head_size, kGpuHeadMultiple) - head_size})
        .contiguous()
        .unsqueeze(0);
  };
  const auto unpad = [=](const Tensor& x) { return x.squeeze(0).narrow(2, 0, head_size); };
  const auto saved = at::_efficient_attention_forward(widen(in.q), widen(in.k), widen(in.v), std::nullopt,
                                                      bounds, bounds, longest, longest, 0, kCausalFromTopLeft,
                                                      /*compute_log_sumexp=*/true, scale);
  return {unpad(std::get<0>(saved)), [=](const Tensor& output_grad, const Qkv& grads) {
            const auto& [output, log_sum, seed, offset, longest_query, longest_key] = saved;
            const auto [q_grad, k_grad, v_grad, bias_grad] = at::_efficient_attention_backward(
                widen(output_grad), widen(in.q), widen(in.k), widen(in.v), std::nullopt, output, bounds,
                bounds, longest, longest, log_sum, 0, seed, offset, kCausalFromTopLeft,
                /*bias_requires_grad=*/false, scale);
            const auto sum_repeats = [&](const Tensor& x) {
              return unpad(x).unflatten(1, {in.k.size(1), -1}).sum(2);
            };
            grads.q.copy_(unpad(q_grad));
            grads.k.copy_(sum_repeats(k_grad));
            grads.v.copy_(sum_repeats(v_grad));
          }};
}

}  // namespace

GpuAttention choose_gpu_attention(int capability, at::ScalarType dtype, int64_t head_size) {
  // Above 192, flash attention's backward pass needs the shared memory of an sm_80 or sm_90 card.
  const int64_t largest_head = capability == 80 || capability == 90 ? 256 : 192;
  const bool has_flash = capability >= 80 && capability <= 121 && dtype != at::kFloat &&
                         head_size % kGpuHeadMultiple == 0 && head_size <= largest_head;
  return has_flash ? GpuAttention::kFlash : GpuAttention::kMemoryEfficient;
}

Attended attend(const Qkv& inputs, const Sequences& sequences, const AttentionRule& rule) {
  if (inputs.q.is_cpu()) return attend_on_cpu(inputs, sequences, rule);
  const int64_t window = rule.window < sequences.longest ? rule.window : 0;
  const bool has_flash = choose_gpu_attention(gpu().info().capability, inputs.q.scalar_type(),
                                              inputs.q.size(2)) == GpuAttention::kFlash;
  if (rule.cap > 0 || (window > 0 && !has_flash)) return attend_in_tiles(inputs, sequences, rule);
  return has_flash ? attend_flash(inputs, sequences, rule.scale, window)
                   : attend_memory_efficient(inputs, sequences, rule.scale);
}

}  // namespace peftrun
