#pragma once

#include <span>

#include "emulator/ptx/address.hpp"
#include "emulator/ptx/type.hpp"
#include "emulator/ptx/warp.hpp"

namespace emulator::ptx {

// What the scheduler does about an instruction.
enum class Control : uint8_t {
  kUndecoded,
  kPlain,
  kBranch,
  kExit,
  kBlockBarrier,  // Waits for every thread of the block that has not exited
  kWarpBarrier,   // Waits for the lanes that its last operand names, at this or another such barrier
  kMemberLanes,   // Runs once the lanes that its last operand names are here
  kWholeWarp,     // Runs once all lanes are here
};

// In the order of x86's control bits.
enum class Rounding : uint8_t { kNearest, kDown, kUp, kTowardZero };

// What `bar.red` makes of the block's predicates. It is the instruction's option.
enum BarrierReduction : uint32_t { kNoReduction, kCountTrue, kAllTrue, kAnyTrue };

struct Instruction;

// Runs an instruction on some of a warp's lanes, of which there is at least one.
using Handler = void (*)(Warp& warp, const Instruction& instruction, Mask lanes);

// A statement, decoded. The fields after `option` mean something only to the handlers that read them.
struct Instruction {
  Handler run = nullptr;
  const Operand* operands = nullptr;  // A guard is operands[-1].
  uint16_t operand_count = 0;
  Control control = Control::kUndecoded;
  bool guarded = false;
  uint32_t option = 0;  // A branch's target, or a choice among a handler's variants

  Handler unmodified = nullptr;  // The handler that `run` wraps
  Type type;
  Type source_type;
  Space space = Space::kGeneric;
  Rounding rounding = Rounding::kNearest;
  bool flushes = false;    // `.ftz`
  bool saturates = false;  // `.sat`

  const Operand& last_operand() const { return operands[operand_count - 1]; }

  // The size of a vector operand, or 1 for a plain one.
  size_t group_size(uint8_t group) const {
    size_t size = 0;
    for (const Operand& operand : std::span(operands, operand_count)) size += operand.group == group ? 1 : 0;
    return size;
  }
};

// Throws a Fault that names what the interpreter lacks.
Instruction decode(const Program& program, const Statement& statement);

}  // namespace emulator::ptx
