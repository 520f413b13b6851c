#pragma once

// Stands in for CUDA's header, so that the host compiler can build kernels/cuda as it is. It holds only what
// those files use, with the toolkit's names and signatures; harness.hpp says how kernels then run.
// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)

#include <math.h>  // NOLINT(modernize-deprecated-headers): kernels call expf and the like without std::.

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <source_location>

#define __host__
#define __device__
#define __global__
#define __align__(bytes)
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)
// All fibers share one thread, and so this variable. Unlike `static`, it may follow `extern`.
#define __shared__ thread_local

struct dim3 {
  unsigned x;
  unsigned y;
  unsigned z;
  constexpr dim3(unsigned vx = 1, unsigned vy = 1, unsigned vz = 1) : x(vx), y(vy), z(vz) {}
};

struct alignas(8) uint2 {
  unsigned x, y;
};

struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

extern dim3 threadIdx;
extern dim3 blockIdx;
extern dim3 blockDim;
extern dim3 gridDim;

enum cudaError_t {
  cudaSuccess,
  cudaErrorInvalidValue,
  cudaErrorInvalidConfiguration,
  cudaErrorInvalidResourceHandle
};
enum cudaMemcpyKind { cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost };
using cudaStream_t = struct CUstream_st*;

struct cudaLaunchConfig_t {
  dim3 gridDim;
  dim3 blockDim;
  size_t dynamicSmemBytes;
  cudaStream_t stream;
};

const char* cudaGetErrorString(cudaError_t error);
cudaError_t cudaMalloc(void** pointer, size_t bytes);
cudaError_t cudaFree(void* pointer);
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream);
cudaError_t cudaStreamSynchronize(cudaStream_t stream);

namespace peftrun::harness {
cudaError_t enqueue(const cudaLaunchConfig_t& config, std::function<void()> thread_body);
void note_read(const void* from, size_t bytes);
// Waits for the whole warp, and gives what each of its lanes offered. That lasts until this lane next waits.
using Offer = std::array<uint32_t, 6>;
const Offer* exchange(const Offer& offer, std::source_location site);
uint32_t shuffle_xor(unsigned mask, uint32_t bits, int lane_mask, std::source_location site);
}  // namespace peftrun::harness

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               Arguments&&... arguments) {
  return peftrun::harness::enqueue(*config, [=] { kernel(arguments...); });
}

void __syncthreads(std::source_location site = std::source_location::current());

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int lane_mask,
                  std::source_location site = std::source_location::current()) {
  return std::bit_cast<T>(
      peftrun::harness::shuffle_xor(mask, std::bit_cast<uint32_t>(value), lane_mask, site));
}

// These are exact only because the harness is compiled without fused operations.
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fadd_rn(float a, float b) { return a + b; }
inline float __frcp_rn(float a) { return 1 / a; }

inline float __fdividef(float a, float b) { return a / b; }
inline float rsqrtf(float a) noexcept { return 1 / sqrtf(a); }
inline int max(int a, int b) { return a > b ? a : b; }
inline int min(int a, int b) { return a < b ? a : b; }
inline unsigned __float_as_uint(float a) { return std::bit_cast<unsigned>(a); }
inline float __uint_as_float(unsigned a) { return std::bit_cast<float>(a); }
inline int __float_as_int(float a) { return std::bit_cast<int>(a); }
inline float __int_as_float(int a) { return std::bit_cast<float>(a); }
inline void __stwb(uint4* to, uint4 value) { *to = value; }

template <class T>
T __ldg(const T* from) {
  peftrun::harness::note_read(from, sizeof(T));
  return *from;
}

inline unsigned __umulhi(unsigned a, unsigned b) { return uint64_t{a} * b >> 32U; }
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return (uint64_t{high} << 32U | low) >> (shift & 31U);
}
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selectors) {
  const uint64_t bytes = uint64_t{high} << 32U | low;
  const auto pick = [&](unsigned i) { return (bytes >> 8 * (selectors >> 4 * i & 7U) & 0xFFU) << 8 * i; };
  return pick(0) | pick(1) | pick(2) | pick(3);
}

// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
