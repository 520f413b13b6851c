#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace emulator::ptx {

// A warp's registers are rows of 32 words, one word a lane. A 64-bit register takes two rows: the low words,
// then the high ones. These rows come first in every kernel.
enum FixedRow : uint32_t {
  kThreadIndex = 0,  // x, y and z, as are the next three
  kBlockIndex = 3,
  kBlockSize = 6,
  kGridSize = 9,
  kLaneIndex = 12,
  kLaneMasks = 13,  // eq, lt, le, gt and ge
  kCarry = 18,
  kSink = 19,     // Two rows, for results that nobody reads
  kFlushed = 21,  // Three rows, for the inputs of an `.ftz` instruction
  kFixedRows = 24,
};

enum class Content : uint8_t { kData, kPredicate, kConstant };

// Every operand is a register: a literal or a variable's address is one that holds a constant. A vector
// `{a, b}` or a pair `a|b` is several operands of one group.
struct Operand {
  int64_t offset = 0;  // Of `[register+offset]`
  uint32_t row = 0;
  uint8_t group = 0;  // How many top-level commas come before it
  bool wide = false;
  Content content = Content::kData;
  bool negated = false;
};

// An instruction as written.
struct Statement {
  std::string_view mnemonic;
  std::string_view lacking;    // A name in it that the interpreter cannot resolve
  uint32_t first_operand = 0;  // In Program::operands. A guard lies just before it.
  uint32_t target = 0;         // The statement that `bra` goes to
  uint16_t operand_count = 0;
  bool guarded = false;
};

struct Constant {
  uint32_t row = 0;
  uint64_t value = 0;
};

// A kernel's body with its calls inlined. It ends with `exit`.
struct Program {
  std::vector<Statement> statements;
  std::vector<Operand> operands;
  std::vector<Constant> constants;
  std::vector<uint32_t> static_shared_bytes;  // Of each variable, in the order of their slots
  uint32_t local_bytes = 0;                   // Of one thread
  uint32_t rows = kFixedRows;
};

// The parser gives each declared register a number in place of a row, and counts them in `rows`. This
// replaces the numbers by rows.
void assign_rows(Program& program);

}  // namespace emulator::ptx
