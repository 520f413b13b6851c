#pragma once

#include <limits>

#include "emulator/ptx/lanewise.hpp"

// PTX's minimum and maximum of floats. -0 is less than +0, and a NaN loses unless `.NaN` makes it win.
namespace emulator::ptx {

template <class T>
T resolve_nan(T a, T b, T if_ordered, bool nan_wins) {
  const T nan = std::numeric_limits<T>::quiet_NaN();
  const T if_only_a = nan_wins ? nan : a;
  const T if_only_b = nan_wins ? nan : b;
  const T if_a = __builtin_isnan(b) ? if_only_a : if_ordered;
  return __builtin_isnan(a) ? if_only_b : if_a;
}

template <class T>
T minimum(T a, T b, bool nan_wins) {
  return resolve_nan(a, b, from_bits<T>(to_bits(a < b ? a : b) | to_bits(b < a ? b : a)), nan_wins);
}

template <class T>
T maximum(T a, T b, bool nan_wins) {
  return resolve_nan(a, b, from_bits<T>(to_bits(a > b ? a : b) & to_bits(b > a ? b : a)), nan_wins);
}

}  // namespace emulator::ptx
