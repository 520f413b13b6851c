#include <type_traits>

#include "kernels/api/quantized.hpp"
#include "kernels/cuda/access.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/reduce.cuh"

// A thread owns a chunk of weights: 16 bytes of them, or on the scalar path the two
// that share a byte of codes. Neighbouring threads own neighbouring chunks, so a warp's accesses are
// contiguous.
namespace peftrun::kernels::cuda {
namespace {

__device__ const CodeTable kTables[] = {kNf4Table, kFp4Table};  // By CodeBook.

template <class A>
constexpr int kChunk = A::kLanes == 1 ? 2 : A::kLanes;

// A chunk's code bytes as one number, the first byte lowest.
template <class A>
using CodeWord =
    std::conditional_t<kChunk<A> == 8, uint32_t, std::conditional_t<kChunk<A> == 4, uint16_t, uint8_t>>;

// The first of two weights is the high nibble.
__device__ constexpr int code_shift(int weight) { return 4 * (weight ^ 1); }

template <class A>
__global__ void __launch_bounds__(kBlockThreads) quantize_4bit(const Quantize4Bit call) {
  constexpr int kBlockLanes = kCodeBlock / kChunk<A>;
  // The loop's condition is the same for a whole warp, since all of its lanes must reach the shuffles.
  const int64_t lane = threadIdx.x % kWarpSize;
  for (int64_t chunk = first_item(); (chunk - lane) * kChunk<A> < call.count; chunk += item_step()) {
    const int64_t first = chunk * kChunk<A>;
    float weights[kChunk<A>] = {};
    for (int i = 0; i < kChunk<A>; i += A::kLanes) {
      if (first + i >= call.count) continue;
      const auto loaded = A::load(call.weights, first + i);
      for (int j = 0; j < A::kLanes; ++j) weights[i + j] = loaded[j];
    }

    // Compared as integers, magnitudes keep their order and NaN is the largest of all.
    int largest = 0;
    for (const float weight : weights) largest = max(largest, __float_as_int(weight) & 0x7FFFFFFF);
    for (int distance = kBlockLanes / 2; distance > 0; distance /= 2) {
      largest = max(largest, __shfl_xor_sync(kAllLanes, largest, distance));
    }
    if (first >= call.count) continue;
    const float scale = __int_as_float(largest);
    if (first % kCodeBlock == 0) call.scales[first / kCodeBlock] = scale;

    const CodeTable& table = kTables[static_cast<int>(call.book)];
    const float inverse = __frcp_rn(scale);
    uint32_t word = 0;
#pragma unroll
    for (int i = 0; i < kChunk<A>; ++i) {
      int below = 0;
      for (const float midpoint : table.midpoints) below += weights[i] * inverse > midpoint ? 1 : 0;
      if (first + i < call.count && scale != 0) word |= uint32_t{table.ascending[below]} << code_shift(i);
    }
    reinterpret_cast<CodeWord<A>*>(call.codes)[chunk] = static_cast<CodeWord<A>>(word);
  }
}

}  // namespace

void enqueue(const Queue& queue, const Quantize4Bit& call) {
  with_access(call.type, {call.weights, call.codes}, {call.count}, [&](auto access) {
    using A = decltype(access);
    queue.launch("quantize_4bit", quantize_4bit<A>, grid_for_items(divide_up(call.count, kChunk<A>)), call);
  });
}

}  // namespace peftrun::kernels::cuda
