#pragma once

#include <cmath>
#include <cstdint>

#include "kernels/check/trial.hpp"

// What the float64 references share. check.cpp lists them.
namespace peftrun::kernels::check {

// For the steps whose float32 rounding the contract fixes.
inline double to_float32(double value) { return round_to(Format::kFloat32, value); }

// The error of a float32 sum and a few operations around it, relative to the sum of the terms' magnitudes.
inline double sum_error(int64_t terms) { return (16 + std::sqrt(static_cast<double>(terms))) * kRoundoff; }

inline int64_t divide_up(int64_t count, int64_t size) { return (count + size - 1) / size; }

}  // namespace peftrun::kernels::check
