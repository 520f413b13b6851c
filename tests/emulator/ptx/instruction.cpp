#include "emulator/ptx/instruction.hpp"

#include "emulator/ptx/module.hpp"
#include "emulator/ptx/operations.hpp"

namespace emulator::ptx {
namespace {

constexpr std::array kFamilies = {decode_move,    decode_integer, decode_float,   decode_bits,
                                  decode_memory,  decode_compare, decode_convert, decode_control,
                                  decode_float16, decode_atomic,  decode_warp,    decode_matrix};

[[noreturn]] void not_implemented(const Statement& statement, const std::string& detail) {
  throw Fault(std::string("the PTX instruction '").append(statement.mnemonic) + "' is not implemented" +
              detail);
}

}  // namespace

Instruction decode(const Program& program, const Statement& statement) {
  if (!statement.lacking.empty())
    not_implemented(statement, std::string(" for '").append(statement.lacking) + "'");
  const Mnemonic whole(statement.mnemonic);
  Instruction blank;
  blank.operands = program.operands.data() + statement.first_operand;
  blank.operand_count = statement.operand_count;
  blank.control = Control::kPlain;
  blank.guarded = statement.guarded;
  blank.option = statement.target;
  blank.type = blank.source_type = whole.type();
  for (const auto family : kFamilies) {
    Mnemonic mnemonic = whole;
    Instruction instruction = blank;
    const Operation operation = family(mnemonic, instruction);
    if (operation.run == nullptr) continue;
    if (const std::string_view modifier = mnemonic.left_over(); !modifier.empty()) {
      not_implemented(statement, std::string(" with '.").append(modifier) + "'");
    }
    if (operation.operand_count != statement.operand_count) {
      not_implemented(statement, " with " + std::to_string(statement.operand_count) + " operands");
    }
    instruction.run = operation.run;
    return instruction;
  }
  not_implemented(statement, "");
}

}  // namespace emulator::ptx
