#include "doctor/collective_checks.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/full.h>

#include "core/stopwatch.hpp"
#include "core/units.hpp"
#include "device/memory.hpp"

namespace peftrun {

std::vector<CheckResult> check_collectives(Collectives& group, at::Device device) {
  constexpr int64_t kPart = 10007;
  const int size = group.size();
  const int rank = group.rank();
  // Small whole numbers, so that float32 sums are exact in any order. Row r of `parts` is rank r's part.
  const Tensor parts =
      (at::arange(size * kPart, at::TensorOptions(device).dtype(at::kLong)) % 251).view({size, kPart});
  const Tensor bytes = parts.to(at::kByte);
  const auto unset = [](const Tensor& like) { return like.new_full(like.sizes(), 255); };
  const int rank_sum = size * (size - 1) / 2;

  std::vector<CheckResult> results;
  const auto add = [&](const char* name, Pending pending, const Tensor& actual, const Tensor& expected) {
    pending.wait();
    const auto wrong = (actual != expected).sum().item<int64_t>();
    results.push_back({name, wrong == 0, fmt::format("{} of {} values wrong", wrong, actual.numel())});
  };
  const Tensor gathered = unset(bytes);
  add("all-gather", group.all_gather(gathered, bytes[rank]), gathered, bytes);
  const Tensor on_host = host_bytes(kPart, device).copy_(bytes[rank]);
  add("all-gather from host memory", group.all_gather(gathered.fill_(255), on_host), gathered, bytes);

  const Tensor reduced = unset(parts[rank].to(at::kFloat));
  add("reduce-scatter", group.reduce_scatter(reduced, parts.to(at::kFloat) + rank), reduced,
      parts[rank] * size + rank_sum);
  const Tensor summed = parts.to(at::kDouble) + rank;
  add("all-reduce", group.all_reduce(summed), summed, parts * size + rank_sum);

  const int root = size - 1;
  const Tensor received = unset(bytes[rank]);
  add("scatter", group.scatter(received, rank == root ? bytes : unset(bytes), root), received, bytes[rank]);
  return results;
}

CheckResult check_gather_rate(Collectives& group, at::Device device) {
  constexpr int kRepeats = 5;
  const int64_t part_bytes = round_up((device.is_cuda() ? 128 : 32) * kMiB / group.size(), 256);
  const Tensor part = at::full({part_bytes}, group.rank() % 256, at::TensorOptions(device).dtype(at::kByte));
  const Tensor whole = part.new_full({group.size(), part_bytes}, 255);
  Stopwatch stopwatch;
  for (int repeat = -1; repeat < kRepeats; ++repeat) {  // The first opens the connections.
    if (repeat == 0) stopwatch.restart();
    group.all_gather(whole, part).wait();
    synchronize(device);
  }
  const double rate = static_cast<double>(kRepeats * part_bytes * (group.size() - 1)) / stopwatch.seconds();
  const Tensor senders = at::arange(group.size(), part.options().dtype(at::kLong)).to(at::kByte).unsqueeze(1);
  return {
      "all-gather rate", (whole == senders).all().item<bool>(),
      group.size() == 1 ? "one rank receives nothing" : fmt::format("{:.2f} GB/s into a rank", rate / 1e9)};
}

}  // namespace peftrun
