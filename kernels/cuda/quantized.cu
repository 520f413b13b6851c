#include <type_traits>

#include "kernels/api/quantized.hpp"
#include "kernels/cuda/access.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/reduce.cuh"

// In both 4-bit kernels a thread owns a chunk of weights: 16 bytes of them, or on the scalar path the two
// that share a byte of codes. Neighbouring threads own neighbouring chunks, so a warp's accesses are
// contiguous.
namespace peftrun::kernels::cuda {
namespace {

constexpr int kLevelCount = 16;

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

// A chunk's codes are a quarter of its weights' size or less, too little to hide the latency of reading them.
// So a thread requests several chunks before it uses one.
constexpr int kChunksPerThread = 4;
constexpr int64_t kTileChunks = int64_t{kChunksPerThread} * kBlockThreads;

template <class A, bool kNested>
__global__ void __launch_bounds__(kBlockThreads) dequantize_4bit(const Dequantize4Bit call) {
  // Each level is in a bank of its own, so a warp's 32 look-ups never conflict.
  if (threadIdx.x < kLevelCount)
    block_memory[threadIdx.x] = kTables[static_cast<int>(call.book)].levels[threadIdx.x];
  __syncthreads();

  const int64_t chunks = divide_up(call.count, kChunk<A>);
  for (int64_t start = blockIdx.x * kTileChunks + threadIdx.x; start < chunks;
       start += gridDim.x * kTileChunks) {
    uint32_t words[kChunksPerThread];
    float scales[kChunksPerThread];
#pragma unroll
    for (int k = 0; k < kChunksPerThread; ++k) {
      // Past the end, read the last chunk again: a branch would keep the loads from overlapping.
      const int64_t wanted = start + int64_t{k} * kBlockThreads;
      const uint64_t chunk = wanted < chunks ? wanted : chunks - 1;
      const uint64_t block = chunk / (kCodeBlock / kChunk<A>);
      words[k] = reinterpret_cast<const CodeWord<A>*>(call.codes)[chunk];
      if constexpr (kNested) {
        // Unlike the operators, these intrinsics are never fused.
        const float product =
            __fmul_rn(call.scale_levels[call.scale_codes[block]], call.scales[block / kScaleBlock]);
        scales[k] = __fadd_rn(product, *call.scale_offset);
      } else {
        scales[k] = call.scales[block];
      }
    }
#pragma unroll
    for (int k = 0; k < kChunksPerThread; ++k) {
      const int64_t first = (start + int64_t{k} * kBlockThreads) * kChunk<A>;
      for (int i = 0; i < kChunk<A>; i += A::kLanes) {
        typename A::Floats weights;
        for (int j = 0; j < A::kLanes; ++j)
          weights[j] = block_memory[words[k] >> code_shift(i + j) & 15U] * scales[k];
        if (first + i < call.count) A::store(weights, call.weights, first + i);
      }
    }
  }
}

template <class A>
__global__ void __launch_bounds__(kBlockThreads) dequantize_int8(const DequantizeInt8 call) {
  for (int64_t item = first_item(); item < call.rows * call.width / A::kLanes; item += item_step()) {
    const auto codes = reinterpret_cast<const Pack<int8_t, A::kLanes>*>(call.codes)[item];
    const float step = call.scales[place_of<A>(item, call.width).row] * (1.0F / 127);
    typename A::Floats weights;
    for (int i = 0; i < A::kLanes; ++i) weights[i] = static_cast<float>(codes[i]) * step;
    A::store(weights, call.weights, item * A::kLanes);
  }
}

}  // namespace

void enqueue(const Queue& queue, const Quantize4Bit& call) {
  with_access(call.type, {call.weights, call.codes}, {call.count}, [&](auto access) {
    using A = decltype(access);
    queue.launch("quantize_4bit", quantize_4bit<A>, grid_for_items(divide_up(call.count, kChunk<A>)), call);
  });
}

void enqueue(const Queue& queue, const Dequantize4Bit& call) {
  with_access(call.type, {call.weights, call.codes}, {call.count}, [&](auto access) {
    using A = decltype(access);
    const auto kernel = call.scale_codes == nullptr ? dequantize_4bit<A, false> : dequantize_4bit<A, true>;
    const Grid grid{divide_up(call.count, kTileChunks * kChunk<A>), kBlockThreads, kLevelCount};
    queue.launch("dequantize_4bit", kernel, grid, call);
  });
}

void enqueue(const Queue& queue, const DequantizeInt8& call) {
  with_access(call.type, {call.weights, call.codes}, {call.width}, [&](auto access) {
    using A = decltype(access);
    queue.launch("dequantize_int8", dequantize_int8<A>, grid_for_items(call.rows * call.width / A::kLanes),
                 call);
  });
}

}  // namespace peftrun::kernels::cuda
