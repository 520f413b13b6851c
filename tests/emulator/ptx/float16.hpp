#pragma once

#include "emulator/ptx/instruction.hpp"

// The two 16-bit float formats, Kind::kHalf and Kind::kBFloat.
namespace emulator::ptx {

// Reads the low 16 bits.
float widen(uint32_t bits, Kind format);
// Rounds once.
uint16_t narrow(double value, Kind format, Rounding rounding = Rounding::kNearest);

// Float32 values of the low (`shift` 0) or the high (`shift` 16) half of each word.
Row widen_row(const Row& words, uint32_t shift, Kind format);
// Rounds float32 values to nearest, into the low half of each word. The high half is zero.
Row narrow_row(const Row& floats, Kind format);

}  // namespace emulator::ptx
