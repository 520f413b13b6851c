#include <xmmintrin.h>

#include <algorithm>

#include "emulator/ptx/operations.hpp"

namespace emulator::ptx {
namespace {

constexpr int kRoundingShift = 13;  // In x86's MXCSR
constexpr size_t kMostOperands = 4;

Row flushed(const Row& floats) {
  Row result;
  for (int lane = 0; lane < kLanes; ++lane) {
    result[lane] = floats[lane] & ((floats[lane] & 0x7f800000) == 0 ? 0x80000000 : ~0U);
  }
  return result;
}

// Into [0, 1], and NaN to 0. Floats that are not negative are in the order of their bits.
Row saturated(const Row& floats) {
  Row result;
  for (int lane = 0; lane < kLanes; ++lane) {
    const uint32_t bits = floats[lane];
    result[lane] = bits > 0x7f800000 ? 0 : bits > 0x3f800000 ? 0x3f800000 : bits;
  }
  return result;
}

void run_rounded(Warp& warp, const Instruction& instruction, Mask lanes) {
  if (instruction.rounding == Rounding::kNearest) {
    instruction.unmodified(warp, instruction, lanes);
    return;
  }
  _mm_setcsr(_MM_MASK_MASK | static_cast<uint32_t>(instruction.rounding) << kRoundingShift);
  instruction.unmodified(warp, instruction, lanes);
  _mm_setcsr(_MM_MASK_MASK);
}

void run_on_flushed_inputs(Warp& warp, Instruction instruction, Mask lanes) {
  std::array<Operand, kMostOperands> operands;
  std::copy_n(instruction.operands, instruction.operand_count, operands.begin());
  for (uint32_t i = 1; i < instruction.operand_count; ++i) {
    const uint32_t row = kFlushed + i - 1;
    warp.rows[row] = flushed(warp.low(operands[i]));
    operands[i].row = row;
  }
  instruction.operands = operands.data();
  run_rounded(warp, instruction, lanes);
}

void run_modified(Warp& warp, const Instruction& instruction, Mask lanes) {
  if (instruction.flushes && instruction.source_type == kFloat32) {
    run_on_flushed_inputs(warp, instruction, lanes);
  } else {
    run_rounded(warp, instruction, lanes);
  }
  if (instruction.type != kFloat32) return;
  Row& result = warp.low(instruction.operands[0]);
  if (instruction.flushes) assign(result, flushed(result), lanes);
  if (instruction.saturates) assign(result, saturated(result), lanes);
}

}  // namespace

Rounding take_rounding(Mnemonic& mnemonic) {
  return static_cast<Rounding>(mnemonic.take_one_of({"rn", "rm", "rp", "rz"}).value_or(0));
}

Operation with_float_modifiers(Operation operation, Instruction& instruction) {
  const bool is_modified =
      instruction.rounding != Rounding::kNearest || instruction.flushes || instruction.saturates;
  if (operation.run == nullptr || !is_modified) return operation;
  if (operation.operand_count > kMostOperands) return {};
  instruction.unmodified = operation.run;
  return {run_modified, operation.operand_count};
}

}  // namespace emulator::ptx
