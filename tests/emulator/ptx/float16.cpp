#include "emulator/ptx/float16.hpp"

#include <immintrin.h>

#include <cmath>

namespace emulator::ptx {
namespace {

constexpr uint32_t kNan = 0x7fff;

uint32_t nearest_bfloat(uint32_t bits) {
  const bool is_nan = (bits & 0x7fffffff) > 0x7f800000;
  return is_nan ? kNan : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

// An inexact result gets an odd last bit. It then rounds to a shorter format as the exact value would.
float round_to_odd(double value) {
  const auto nearest = static_cast<float>(value);
  auto bits = std::bit_cast<uint32_t>(nearest);
  if (nearest != value && bits % 2 == 0) bits += std::abs(nearest) < std::abs(value) ? 1 : -1;
  return std::bit_cast<float>(bits);
}

}  // namespace

float widen(uint32_t bits, Kind format) {
  return format == Kind::kBFloat ? std::bit_cast<float>(bits << 16) : _cvtsh_ss(static_cast<uint16_t>(bits));
}

uint16_t narrow(double value, Kind format, Rounding rounding) {
  if (std::isnan(value)) return kNan;
  const float single = round_to_odd(value);
  const uint32_t nearest = format == Kind::kBFloat ? nearest_bfloat(std::bit_cast<uint32_t>(single))
                                                   : _cvtss_sh(single, _MM_FROUND_TO_NEAREST_INT);
  if (rounding == Rounding::kNearest) return nearest;
  // Neighbouring magnitudes differ by one in their bits, up to infinity.
  const bool away_from_zero = rounding == (value < 0 ? Rounding::kDown : Rounding::kUp);
  const float magnitude = std::abs(widen(nearest, format));
  if (away_from_zero) return magnitude < std::abs(single) ? nearest + 1 : nearest;
  return magnitude > std::abs(single) ? nearest - 1 : nearest;
}

Row widen_row(const Row& words, uint32_t shift, Kind format) {
  Row floats;
  if (format == Kind::kBFloat) {
    for (int lane = 0; lane < kLanes; ++lane) floats[lane] = words[lane] >> shift << 16;
    return floats;
  }
  alignas(32) std::array<uint16_t, kLanes> halves;
  for (int lane = 0; lane < kLanes; ++lane) halves[lane] = words[lane] >> shift;
  for (int lane = 0; lane < kLanes; lane += 8) {
    const __m256 eight = _mm256_cvtph_ps(_mm_load_si128(reinterpret_cast<const __m128i*>(&halves[lane])));
    _mm256_store_ps(reinterpret_cast<float*>(&floats[lane]), eight);
  }
  return floats;
}

Row narrow_row(const Row& floats, Kind format) {
  Row words;
  if (format == Kind::kBFloat) {
    for (int lane = 0; lane < kLanes; ++lane) words[lane] = nearest_bfloat(floats[lane]);
    return words;
  }
  for (int lane = 0; lane < kLanes; lane += 8) {
    const __m256 eight = _mm256_load_ps(reinterpret_cast<const float*>(&floats[lane]));
    const __m128i halves = _mm256_cvtps_ph(eight, _MM_FROUND_TO_NEAREST_INT);
    _mm256_store_si256(reinterpret_cast<__m256i*>(&words[lane]), _mm256_cvtepu16_epi32(halves));
  }
  return words;
}

}  // namespace emulator::ptx
