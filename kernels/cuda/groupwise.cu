#include <type_traits>

#include "kernels/api/groupwise.hpp"
#include "kernels/cuda/access.cuh"
#include "kernels/cuda/launch.cuh"

// A thread owns the same columns of a few rows. It so finds its columns' groups once, and requests all its
// codes before it uses one: they are too few bytes to hide the latency of reading them otherwise.
namespace peftrun::kernels::cuda {
namespace {

constexpr int kBandRows = 4;

// The codes of one access as a number, the first lowest.
template <int kBits>
using PackedCodes = std::conditional_t<
    kBits == 64, uint64_t,
    std::conditional_t<kBits == 32, uint32_t, std::conditional_t<kBits == 16, uint16_t, uint8_t>>>;

template <class A, int kBits>
__device__ auto load_codes(const DequantizeGroupwise& call, int64_t row, int64_t column) {
  using Word = PackedCodes<A::kLanes * kBits>;
  const uint8_t* first = call.codes + row * divide_up(call.width * kBits, 8) + column * kBits / 8;
  const Word word = *reinterpret_cast<const Word*>(first);
  return A::kLanes * kBits == 4 ? static_cast<Word>(word >> (column % 2 * 4)) : word;
}

struct Group {
  float scale;
  float zero_point;
};

__device__ Group load_group(const DequantizeGroupwise& call, int64_t at) {
  const auto zero_point =
      static_cast<float>(call.zero_points == nullptr ? call.zero_point : call.zero_points[at]);
  if (call.scale_levels != nullptr)
    return {call.scale_levels[static_cast<const uint8_t*>(call.scales)[at]], zero_point};
  if (call.scale_type == Type::kFloat32) return {static_cast<const float*>(call.scales)[at], zero_point};
  if (call.scale_type == Type::kFloat16)
    return {widen(static_cast<const __half*>(call.scales)[at]), zero_point};
  return {widen(static_cast<const __nv_bfloat16*>(call.scales)[at]), zero_point};
}

// A small float's bits, moved to their places in a float32, differ from its value by the two exponent biases.
// That holds for subnormals too.
template <int kBits, class Word>
__device__ float decode(bool is_float, Word word, int lane, Group group) {
  constexpr uint32_t kSign = 1U << (kBits - 1);
  const uint32_t code = static_cast<uint32_t>(word >> (lane * kBits)) & (2 * kSign - 1);
  const uint32_t bits = (code & kSign) << (32 - kBits) | (code & (kSign - 1)) << (kBits == 4 ? 22 : 20);
  const float value = is_float ? __int_as_float(static_cast<int>(bits)) * (kBits == 4 ? 0x1p126F : 0x1p120F)
                               : static_cast<float>(code) - group.zero_point;
  return value * group.scale;
}

template <class A, int kBits>
__global__ void __launch_bounds__(kBlockThreads) dequantize_groupwise(const DequantizeGroupwise call) {
  const bool is_float = !is_integer(call.code_type);
  const int64_t groups_per_row = call.groups_per_row();
  const auto first_group_of = [&](int64_t row) {
    const auto group_rows = static_cast<uint32_t>(call.group_rows);
    return (group_rows == 1 ? row : static_cast<uint32_t>(row) / group_rows) * groups_per_row;
  };
  const int64_t items = divide_up(call.rows, kBandRows) * (call.width / A::kLanes);
  for (int64_t item = first_item(); item < items; item += item_step()) {
    const Place band = place_of<A>(item, call.width);
    const int64_t first_row = band.row * kBandRows;
    typename A::Floats weights;
    if (call.column_groups != nullptr) {
      const auto groups =
          *reinterpret_cast<const Pack<int32_t, A::kLanes>*>(call.column_groups + band.column);
#pragma unroll 1
      for (int64_t row = first_row; row < first_row + kBandRows && row < call.rows; ++row) {
        const auto word = load_codes<A, kBits>(call, row, band.column);
        const int64_t first_group = first_group_of(row);
#pragma unroll
        for (int i = 0; i < A::kLanes; ++i)
          weights[i] = decode<kBits>(is_float, word, i, load_group(call, first_group + groups[i]));
        A::store(weights, call.weights, row * call.width + band.column);
      }
      continue;
    }

    // Past the end, read the last row again: a branch would keep the loads from overlapping.
    const auto row_at = [&](int k) { return first_row + k < call.rows ? first_row + k : call.rows - 1; };
    const uint32_t group = static_cast<uint32_t>(band.column) / static_cast<uint32_t>(call.group_width);
    PackedCodes<A::kLanes * kBits> words[kBandRows];
    Group groups[kBandRows];
#pragma unroll
    for (int k = 0; k < kBandRows; ++k) words[k] = load_codes<A, kBits>(call, row_at(k), band.column);
#pragma unroll
    for (int k = 0; k < kBandRows; ++k) groups[k] = load_group(call, first_group_of(row_at(k)) + group);
#pragma unroll
    for (int k = 0; k < kBandRows; ++k) {
#pragma unroll
      for (int i = 0; i < A::kLanes; ++i) weights[i] = decode<kBits>(is_float, words[k], i, groups[k]);
      if (first_row + k < call.rows)
        A::store(weights, call.weights, (first_row + k) * call.width + band.column);
    }
  }
}

}  // namespace

void enqueue(const Queue& queue, const DequantizeGroupwise& call) {
  // An access lies within one group, unless each of its columns names its own.
  const int64_t span = call.column_groups == nullptr ? std::min(call.group_width, call.width) : call.width;
  with_access(call.type, {call.weights, call.codes, call.column_groups}, {call.width, span},
              [&](auto access) {
                using A = decltype(access);
                const auto kernel =
                    bits_of(call.code_type) == 4 ? dequantize_groupwise<A, 4> : dequantize_groupwise<A, 8>;
                const Grid grid = grid_for_items(divide_up(call.rows, kBandRows) * (call.width / A::kLanes));
                queue.launch("dequantize_groupwise", kernel, grid, call);
              });
}

}  // namespace peftrun::kernels::cuda
