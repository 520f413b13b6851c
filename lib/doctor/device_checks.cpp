#include "doctor/device_checks.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "core/stopwatch.hpp"
#include "core/units.hpp"
#include "device/gpu.hpp"
#include "device/memory.hpp"
#include "doctor/compare.hpp"
#include "kernels/cpu/backend.hpp"
#include "ops/attention/attention.hpp"
#include "ops/attention/gpu_attention.hpp"
#include "ops/autograd.hpp"
#include "ops/matmul.hpp"

namespace peftrun {
namespace {

// Their lengths straddle the kernels' tiles. With `is_crowded` there are more than one call on a GPU takes.
Sequences trial_examples(bool is_crowded, at::Device device) {
  std::vector<int32_t> boundaries{0, 2, 133, 197, 234};
  for (int example = 0; is_crowded && example < kMostAttentionPadding / kAttentionTile; ++example)
    boundaries.push_back(boundaries.back() + 1 + example % 3);
  return Sequences::from_boundaries(std::move(boundaries), device);
}

// The output and the input's gradient.
Tensors run_attention(const AttentionShape& shape, AttentionRule rule, const Compute& compute,
                      at::ScalarType rounding) {
  const Sequences sequences = trial_examples(/*is_crowded=*/shape.head_size <= 16, compute.device);
  const int64_t tokens = sequences.boundaries.back();
  if (rule.sinks.defined()) rule.sinks = rule.sinks.to(compute.device);
  const auto values = [&](int64_t heads) {
    return keyed_values({tokens, heads * shape.head_size}, heads).mul_(2).to(rounding).to(compute.options());
  };
  const RotaryTable rotary =
      RotaryTable::at_positions(at::arange(tokens, compute.options(at::kLong)),
                                keyed_values({shape.head_size / 2}, 0).to(compute.device), 1);
  Graph graph(values(shape.heads + 2 * shape.kv_heads), [&](const Tensor& qkv) {
    return attention(qkv.clone(), shape, rule, sequences, rotary, compute);
  });
  const Tensor output = graph.output();
  return {output, std::move(graph).backward(values(shape.heads))};
}

}  // namespace

std::vector<CheckResult> check_kernels(at::Device device) {
  if (device.is_cuda()) return kernels::check_backend(gpu().kernels(), gpu().kernel_memory());
  kernels::HostMemory memory;
  return kernels::check_backend(kernels::cpu_backend(), memory);
}

CheckResult check_attention(const Compute& compute) {
  const std::string name = "attention " + dtype_name(compute.dtype);
  double worst = 0;
  const auto plain = [](double head_size) { return AttentionRule{1 / std::sqrt(head_size)}; };
  const Tensor sinks = keyed_values({4}, 1).mul_(4);
  using Trial = std::pair<AttentionShape, AttentionRule>;
  for (const auto& [shape, rule] : {Trial{{4, 2, 10}, plain(10)},
                                    {{2, 1, 16}, plain(16)},
                                    {{3, 3, 64}, plain(64)},
                                    {{4, 1, 128}, plain(128)},
                                    {{2, 1, 256}, plain(256)},
                                    {{2, 1, 512}, plain(512)},
                                    {{4, 2, 64}, {.scale = 0.1, .sinks = sinks}},
                                    {{4, 2, 64}, {.scale = 0.1, .window = 20, .sinks = sinks}},
                                    {{4, 2, 64}, {.scale = 0.1, .window = 2}},
                                    {{4, 2, 32}, {.scale = 0.2, .window = 45, .cap = 2}}}) {
    const Tensors actual = run_attention(shape, rule, compute, compute.dtype);
    const Tensors expected = run_attention(shape, rule, {.reference = true}, compute.dtype);
    worst = std::max({worst, relative_error(actual[0], expected[0]), relative_error(actual[1], expected[1])});
    if (worst > rounding_tolerance(compute.dtype)) {
      return {name, false,
              fmt::format("off by {:.1e} with heads of size {}, window {}, cap {} and {}sinks", worst,
                          shape.head_size, rule.window, rule.cap, rule.sinks.defined() ? "" : "no ")};
    }
  }
  return {name, true, fmt::format("within {:.1e}", worst)};
}

CheckResult check_offload_copies(at::Device device) {
  constexpr int64_t kCount = 4 * kMiB;
  // Each copy reads what compute has only just been told to write, so a missing wait gives other values.
  const Tensor sent = at::arange(kCount, at::TensorOptions(device).dtype(at::kInt)).mul_(3);
  const Tensor on_host = host_bytes(static_cast<int64_t>(sent.nbytes()), device).view(at::kInt);
  start_copy(on_host, sent).wait();
  const Tensor& received = sent.zero_();
  start_copy(received, on_host).wait();
  const bool ok = received.add_(1).cpu().equal(at::arange(kCount, at::kInt) * 3 + 1);
  return {"offload copies", ok, ok ? "to the host and back" : "other values came back"};
}

CheckResult check_gemm(const Compute& compute) {
  constexpr double kSeconds = 0.3;
  const int64_t size = compute.device.is_cuda() ? 4096 : 768;
  const Tensor left = keyed_values({size, size}, 1).to(compute.options());
  const Tensor right = keyed_values({size, size}, 2).to(compute.options());
  const Tensor expected = left.slice(0, 0, 8).cpu().to(at::kDouble).mm(right.cpu().to(at::kDouble).t());
  const double error = relative_error(gemm(left, right.t()).slice(0, 0, 8), expected);

  constexpr int kBetweenWaits = 10;
  double operations = 0;
  const Stopwatch stopwatch;
  while (stopwatch.seconds() < kSeconds) {
    for (int i = 0; i < kBetweenWaits; ++i)
      operations += 2 * static_cast<double>(gemm(left, right.t()).numel() * size);
    synchronize(compute.device);
  }
  return {"GEMM " + dtype_name(compute.dtype), error <= rounding_tolerance(compute.dtype),
          fmt::format("{:.0f} GFLOP/s at size {}, within {:.1e}", operations / stopwatch.seconds() / 1e9,
                      size, error)};
}

}  // namespace peftrun
