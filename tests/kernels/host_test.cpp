// Checks the CUDA kernels' own source on the host harness.
#include "kernels/api/packed_matmul.hpp"
#include "kernels/cuda/backend.hpp"
#include "tests/kernels/harness/harness.hpp"
#include "tests/kernels/report.hpp"

namespace {

using namespace peftrun::kernels;
namespace harness = peftrun::harness;

// Decoding is as fast as the weights' bytes arrive.
CheckResult reads_each_code_once(int64_t rows) try {
  constexpr int64_t kWidth = 48;
  constexpr int64_t kDepth = 2304;
  const std::vector<uint4> codes(kWidth * kDepth / 2 / sizeof(uint4));
  const std::vector<float> scales(kWidth * kDepth / kCodeBlock);
  const std::vector<uint4> x(rows * kDepth * 2 / sizeof(uint4));
  std::vector<uint16_t> y(rows * kWidth);
  const PackedMatrix weights{.encoding = Encoding::kFourBit,
                             .rows = kWidth,
                             .columns = kDepth,
                             .codes = codes.data(),
                             .scales = scales.data()};
  make_cuda_backend(harness::stream())
      .run(PackedMatmul{.type = Type::kBFloat16,
                        .groups = {rows},
                        .terms = {{{x.data(), kDepth}, weights}},
                        .ranges = {{.end_term = 1}},
                        .range_count = 1,
                        .y = y.data(),
                        .y_stride = kWidth});
  const auto bytes = std::as_bytes(std::span(codes));
  const int64_t read = harness::count_reads(bytes);
  return {std::to_string(rows) + " rows", read == std::ssize(bytes),
          std::to_string(read) + " bytes read of " + std::to_string(bytes.size())};
} catch (const std::exception& error) {
  return {"a launch", false, error.what()};
}

}  // namespace

int main() {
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
  ok &= report("codes read once", {reads_each_code_once(1), reads_each_code_once(PackedMatmul::kFewRows)});
  return ok ? 0 : 1;
}
