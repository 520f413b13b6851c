#include "merge/rounding.hpp"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "core/error.hpp"
#include "core/random.hpp"
#include "core/units.hpp"

namespace peftrun {
namespace {

// One 64-bit draw serves four elements, which are rounded as one vector.
constexpr int64_t kLanes = 4;
using Floats [[gnu::vector_size(kLanes * sizeof(float))]] = float;
using Bits [[gnu::vector_size(kLanes * sizeof(uint32_t))]] = uint32_t;
using Draws [[gnu::vector_size(kLanes * sizeof(uint16_t))]] = uint16_t;

// `dropped_bits` are those of a float32 that the narrow type lacks. Adding random ones carries into the kept
// bits as often as the value is near the upper step. Numbers below `lift` are subnormal in the narrow type,
// and have the step of those just above it, so they are rounded among those.
Floats round_lanes(Floats values, uint64_t draw, uint32_t dropped_bits, float lift) {
  const Bits sign = std::bit_cast<Bits>(values) & 0x80000000U;
  const auto magnitude = std::bit_cast<Floats>(std::bit_cast<Bits>(values) ^ sign);
  const auto lifts =
      std::bit_cast<Floats>(std::bit_cast<Bits>(magnitude < lift) & std::bit_cast<uint32_t>(lift));
  const Bits noise = __builtin_convertvector(std::bit_cast<Draws>(draw), Bits) & dropped_bits;
  const auto rounded =
      std::bit_cast<Floats>((std::bit_cast<Bits>(magnitude + lifts) + noise) & ~dropped_bits);
  return std::bit_cast<Floats>(std::bit_cast<Bits>(rounded - lifts) | sign);
}

double dot_product(const Tensor& one, const Tensor& other) {
  return one.reshape(-1).dot(other.reshape(-1)).item<double>();
}

}  // namespace

Tensor round_stochastically(const Tensor& values, at::ScalarType dtype, uint64_t key, int64_t first_element) {
  if (dtype != at::kBFloat16 && dtype != at::kHalf) return values.to(dtype);
  ensure(first_element % kLanes == 0, "a slab starts at a whole draw");
  const uint32_t dropped_bits = dtype == at::kHalf ? 0x1fffU : 0xffffU;
  const float lift = dtype == at::kHalf ? 0x1p-14F : 0;  // bfloat16 has float32's exponents.
  const int64_t count = values.numel();
  const Tensor padded = at::empty({round_up(count, kLanes)}, at::kFloat);
  padded.narrow(0, count, padded.numel() - count).zero_();
  const Tensor rounded = padded.narrow(0, 0, count).view(values.sizes()).copy_(values);
  auto* const data = padded.data_ptr<float>();
  for (int64_t i = 0; i < count; i += kLanes) {
    Floats lanes;
    std::memcpy(&lanes, data + i, sizeof(lanes));
    lanes = round_lanes(lanes, derive_key(key, (first_element + i) / kLanes), dropped_bits, lift);
    std::memcpy(data + i, &lanes, sizeof(lanes));
  }
  return rounded.to(dtype);
}

Rounding Rounding::measure(const Tensor& update, const Tensor& error) {
  return {dot_product(update, update), dot_product(error, error), dot_product(error, update)};
}

void Rounding::operator+=(const Rounding& other) {
  squared_update += other.squared_update;
  squared_error += other.squared_error;
  error_along_update += other.error_along_update;
}

double Rounding::kept() const { return squared_update > 0 ? 1 + error_along_update / squared_update : 1; }

double Rounding::noise() const {
  if (squared_update == 0) return 0;
  return std::sqrt(std::max(0.0, squared_error / squared_update - (kept() - 1) * (kept() - 1)));
}

}  // namespace peftrun
