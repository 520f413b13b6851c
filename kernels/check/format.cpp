#include "kernels/check/format.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>

namespace peftrun::kernels::check {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// For a normal result. std::ldexp would take a sixth of the time of all checks.
double power_of_two(int exponent) {
  return std::bit_cast<double>(static_cast<uint64_t>(exponent + 1023) << 52U);
}

// A 16-bit format: a sign, a biased exponent and a fraction.
struct ShortFloat {
  int fraction_bits;
  int bias;

  int infinity_bits() const { return (2 * bias + 1) << fraction_bits; }

  uint16_t encode(double value) const {
    if (std::isnan(value)) return 0x7FFF;
    const int sign = std::signbit(value) ? 0x8000 : 0;
    if (std::isinf(value)) return sign | infinity_bits();
    const int exponent = value == 0 ? 1 - bias : std::max(std::ilogb(value), 1 - bias);
    // This includes the leading 1, which so adds one to the exponent, or two if rounding carries.
    const auto significand =
        static_cast<int>(std::rint(std::abs(value) * power_of_two(fraction_bits - exponent)));
    return sign | std::min(((exponent + bias - 1) << fraction_bits) + significand, infinity_bits());
  }

  double decode(uint16_t bits) const {
    const int magnitude = bits & 0x7FFF;
    if (magnitude > infinity_bits()) return std::numeric_limits<double>::quiet_NaN();
    const int biased = std::max(magnitude >> fraction_bits, 1);
    const int significand = magnitude - ((biased - 1) << fraction_bits);
    const double value =
        magnitude == infinity_bits() ? kInfinity : significand * power_of_two(biased - bias - fraction_bits);
    return (bits & 0x8000U) == 0 ? value : -value;
  }
};

ShortFloat short_float(Format format) {
  return format == Format::kBFloat16 ? ShortFloat{7, 127} : ShortFloat{10, 15};
}

template <class T>
void write(T value, std::byte* to) {
  std::memcpy(to, &value, sizeof value);
}

template <class T>
T read(const std::byte* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

}  // namespace

Format format_of(Type type) {
  if (type == Type::kFloat32) return Format::kFloat32;
  return type == Type::kBFloat16 ? Format::kBFloat16 : Format::kFloat16;
}

size_t size_of(Format format) {
  if (format == Format::kByte) return 1;
  if (format == Format::kInt64) return 8;
  return format == Format::kFloat32 || format == Format::kInt32 ? 4 : 2;
}

double round_to(Format format, double value) {
  std::byte bytes[8];
  encode(format, value, bytes);
  return decode(format, bytes);
}

void encode(Format format, double value, std::byte* to) {
  if (format == Format::kFloat32) return write(static_cast<float>(value), to);
  if (format == Format::kByte) return write(static_cast<uint8_t>(value), to);
  if (format == Format::kInt32) return write(static_cast<int32_t>(value), to);
  if (format == Format::kInt64) return write(static_cast<int64_t>(value), to);
  write(short_float(format).encode(value), to);
}

double decode(Format format, const std::byte* from) {
  if (format == Format::kFloat32) return read<float>(from);
  if (format == Format::kByte) return read<uint8_t>(from);
  if (format == Format::kInt32) return read<int32_t>(from);
  if (format == Format::kInt64) return static_cast<double>(read<int64_t>(from));
  return short_float(format).decode(read<uint16_t>(from));
}

}  // namespace peftrun::kernels::check
