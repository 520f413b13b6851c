// Checks the CUDA kernels' own source on the host harness.
#include "kernels/cuda/backend.hpp"
#include "tests/kernels/harness/harness.hpp"
#include "tests/kernels/report.hpp"

int main() {
  using namespace peftrun::kernels;
  namespace harness = peftrun::harness;
  using harness::Order;

  const auto memory = make_cuda_memory(harness::stream());
  const auto passes = [&](const char* title, Order order, int64_t max_blocks, Guards guards) {
    harness::set_order(order);
    return report(title, check_backend(make_cuda_backend(harness::stream(), max_blocks), *memory, guards));
  };
  // Small grids make blocks loop, which is when a missing barrier lets one iteration overwrite the last one's
  // sums.
  bool ok = passes("ascending, 3 blocks", Order::kAscending, 3, Guards::kNone);
  ok &= passes("descending, 2 blocks", Order::kDescending, 2, Guards::kCanaries);
  ok &= passes("shuffled, full grids", Order::kShuffled, kMaxCudaBlocks, Guards::kNone);
  return ok ? 0 : 1;
}
