#pragma once

// Stands in for the inline PTX of kernels/cuda/instructions.cuh. A copy lands only when it is awaited, so a
// missing wait shows as a wrong result.

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <type_traits>

#include "kernels/cuda/launch.cuh"

namespace peftrun::harness {

uint4 load_matrices(const uint4& row, bool transposes, std::source_location site);
void multiply_add(float* sums, const Offer& factors, bool is_half, std::source_location site);
void start_copy(uint4* to, const uint4& chunk);
void commit_copies();
void await_copies(int pending);

}  // namespace peftrun::harness

namespace peftrun::kernels::cuda {

template <class T>
uint32_t narrow_pair(float first, float second) {
  const auto bits = [](float value) -> uint32_t {
    if (std::is_same_v<T, __half>) return std::bit_cast<uint16_t>(__float2half_rn(value));
    return __float2bfloat16_rn(value).bits;
  };
  return bits(first) | bits(second) << 16U;
}

inline float load_at_byte(uint32_t offsets, int byte) {
  return block_memory[(offsets >> 8 * byte & 0xFFU) / sizeof(float)];
}

inline uint4 load_streaming(const uint4* from) { return __ldg(from); }

template <bool kTransposes>
uint4 load_matrices(const uint4* row, std::source_location site = std::source_location::current()) {
  return harness::load_matrices(uint4{*row}, kTransposes, site);
}

template <class T>
void multiply_add(float (&sums)[4], const uint4& left, uint32_t right_first, uint32_t right_second,
                  std::source_location site = std::source_location::current()) {
  harness::multiply_add(sums, {left.x, left.y, left.z, left.w, right_first, right_second},
                        std::is_same_v<T, __half>, site);
}

// Reading and writing here lets the sanitizers see both ends.
inline void start_copy(uint4* to, const uint4* from) {
  *to = {~0U, ~0U, ~0U, ~0U};
  harness::start_copy(to, uint4{*from});
}

using harness::commit_copies;

template <int kPending>
void await_copies() {
  harness::await_copies(kPending);
}

inline void prefetch(const void* /*global*/) {}

}  // namespace peftrun::kernels::cuda
