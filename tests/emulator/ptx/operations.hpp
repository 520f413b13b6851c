#pragma once

#include "emulator/ptx/instruction.hpp"
#include "emulator/ptx/mnemonic.hpp"

namespace emulator::ptx {

// A handler, and how many operands it expects. Empty for an instruction that a family does not implement.
struct Operation {
  Handler run = nullptr;
  size_t operand_count = 0;
};

// The families of instructions, one to a file ops_*.cpp. Each takes the modifiers that it implements from the
// mnemonic, and fills in those fields of the instruction that its handler reads.
Operation decode_move(Mnemonic& mnemonic, Instruction& instruction);
Operation decode_integer(Mnemonic& mnemonic, Instruction& instruction);
Operation decode_bits(Mnemonic& mnemonic, Instruction& instruction);
Operation decode_float(Mnemonic& mnemonic, Instruction& instruction);
Operation decode_float16(Mnemonic& mnemonic, Instruction& instruction);
Operation decode_compare(Mnemonic& mnemonic, Instruction& instruction);
Operation decode_convert(Mnemonic& mnemonic, Instruction& instruction);
Operation decode_memory(Mnemonic& mnemonic, Instruction& instruction);
Operation decode_atomic(Mnemonic& mnemonic, Instruction& instruction);
Operation decode_warp(Mnemonic& mnemonic, Instruction& instruction);
Operation decode_matrix(Mnemonic& mnemonic, Instruction& instruction);
Operation decode_control(Mnemonic& mnemonic, Instruction& instruction);

// For the families that address memory. Drops the memory hints as well.
Space take_space(Mnemonic& mnemonic);

// For the families that round: `.rn`, `.rm`, `.rp` or `.rz`.
Rounding take_rounding(Mnemonic& mnemonic);

// Wraps `operation` so that it obeys the instruction's rounding, and on float32 its `.ftz` and `.sat`. `type`
// is that of the result, and `source_type` that of the inputs.
Operation with_float_modifiers(Operation operation, Instruction& instruction);

inline void do_nothing(Warp& /*warp*/, const Instruction& /*instruction*/, Mask /*lanes*/) {}

}  // namespace emulator::ptx
