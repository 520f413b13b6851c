#include "ops/attention/cpu_attention.hpp"

#include <ATen/ops/empty.h>

#include "kernels/cpu/matmul.hpp"

namespace peftrun {
namespace {

Qkv widened(const Qkv& in) { return {in.q.to(at::kFloat), in.k.to(at::kFloat), in.v.to(at::kFloat)}; }

kernels::Attend call_for(const Qkv& wide, const Sequences& sequences, const AttentionRule& rule,
                         const Tensor& output, const Tensor& log_sums) {
  const auto matrix = [](const Tensor& x) { return kernels::Matrix{x.data_ptr<float>(), x.stride(0)}; };
  return {.q = matrix(wide.q),
          .k = matrix(wide.k),
          .v = matrix(wide.v),
          .boundaries = sequences.boundaries.data(),
          .sequences = std::ssize(sequences.boundaries) - 1,
          .heads = wide.q.size(1),
          .kv_heads = wide.k.size(1),
          .head_size = wide.q.size(2),
          .scale = static_cast<float>(rule.scale),
          .window = rule.window > 0 ? rule.window : sequences.longest,
          .cap = rule.cap,
          .output = output.data_ptr<float>(),
          .log_sums = log_sums.data_ptr<float>(),
          .sinks = static_cast<const float*>(data_or_null(rule.sinks))};
}

}  // namespace

Attended attend_on_cpu(const Qkv& inputs, const Sequences& sequences, const AttentionRule& rule) {
  const at::TensorOptions floats = inputs.q.options().dtype(at::kFloat);
  const Tensor wide_output = at::empty(inputs.q.sizes(), floats);
  const Tensor log_sums = at::empty({inputs.q.size(1), inputs.q.size(0)}, floats);
  kernels::run_on_cpu(call_for(widened(inputs), sequences, rule, wide_output, log_sums));
  const Tensor output = wide_output.to(inputs.q.scalar_type());

  return {output, [=](const Tensor& output_grad, const Qkv& grads) {
            const auto by_query_head = [&] { return at::empty(output.sizes(), floats); };
            const Qkv wide{by_query_head(), by_query_head(), by_query_head()};
            kernels::run_on_cpu(kernels::AttendBackward{
                .forward = call_for(widened(inputs), sequences, rule, output.to(at::kFloat), log_sums),
                .output_grad = output_grad.to(at::kFloat).data_ptr<float>(),
                .q_grad = wide.q.data_ptr<float>(),
                .k_grad = wide.k.data_ptr<float>(),
                .v_grad = wide.v.data_ptr<float>()});
            const auto sum_groups = [&](const Tensor& x) {
              return x.unflatten(1, {grads.k.size(1), -1}).sum(2);
            };
            grads.q.copy_(wide.q);
            grads.k.copy_(sum_groups(wide.k));
            grads.v.copy_(sum_groups(wide.v));
          }};
}

}  // namespace peftrun
