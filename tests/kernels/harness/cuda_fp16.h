#pragma once

// Stands in for CUDA's header.
// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)

#include <bit>

struct __half {
  _Float16 value;
};

inline __half __ushort_as_half(unsigned short bits) { return std::bit_cast<__half>(bits); }
inline float __half2float(__half half) { return static_cast<float>(half.value); }
inline __half __float2half_rn(float value) { return {static_cast<_Float16>(value)}; }

// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
