#include <cmath>
#include <cstring>

#include "emulator/ptx/float16.hpp"
#include "emulator/ptx/lanewise.hpp"
#include "emulator/ptx/memory.hpp"

// `atom d, [a], b` and `red [a], b`. The lanes take their turns in order, so a sum of floats is reproducible.
namespace emulator::ptx {
namespace {

enum class Update : uint32_t {
  kAdd,
  kAnd,
  kOr,
  kXor,
  kMin,
  kMax,
  kIncrement,
  kDecrement,
  kExchange,
  kCompareAndSwap
};

float flushed(float value) {
  return std::fpclassify(value) == FP_SUBNORMAL ? std::copysign(0.0F, value) : value;
}

uint64_t sum(uint64_t a, uint64_t b, const Instruction& instruction) {
  const Type type = instruction.type;
  if (type.is_integer()) return a + b;
  if (type == kFloat64) return to_bits(from_bits<double>(a) + from_bits<double>(b));
  if (type == kFloat32) {
    const auto x = from_bits<float>(a);
    const auto y = from_bits<float>(b);
    // Global memory's adders flush subnormals; shared memory's do not.
    return to_bits(instruction.space == Space::kShared ? x + y : flushed(flushed(x) + flushed(y)));
  }
  uint64_t result = 0;
  for (uint32_t shift = 0; shift < type.bits; shift += 16) {
    const double exact = double{widen(a >> shift, type.kind)} + widen(b >> shift, type.kind);
    result |= uint64_t{narrow(exact, type.kind)} << shift;
  }
  return result;
}

// `old` and `b` are extended to 64 bits. Only `cas` has a `c`.
uint64_t updated(uint64_t old, uint64_t b, uint64_t c, const Instruction& instruction) {
  const bool is_less =
      instruction.type.is_signed() ? static_cast<int64_t>(old) < static_cast<int64_t>(b) : old < b;
  switch (static_cast<Update>(instruction.option)) {
    case Update::kAdd:
      return sum(old, b, instruction);
    case Update::kAnd:
      return old & b;
    case Update::kOr:
      return old | b;
    case Update::kXor:
      return old ^ b;
    case Update::kMin:
      return is_less ? old : b;
    case Update::kMax:
      return is_less ? b : old;
    case Update::kIncrement:
      return is_less ? old + 1 : 0;
    case Update::kDecrement:
      return old == 0 || old > b ? b : old - 1;
    case Update::kExchange:
      return b;
    case Update::kCompareAndSwap:
      return old == b ? c : old;
  }
  return old;
}

template <bool kReturnsOld>
void update(Warp& warp, const Instruction& instruction, Mask lanes) {
  const Type type = instruction.type;
  const Operand* inputs = instruction.operands + (kReturnsOld ? 1 : 0);
  const auto places =
      warp.memory->locate_all(warp, lanes, inputs[0], {instruction.space, type.bytes(), type.bytes(), true});
  for_each_lane(lanes, [&](int lane) {
    uint64_t old = 0;
    std::memcpy(&old, places[lane], type.bytes());
    old = extend(old, type);
    const uint64_t b = extend(warp.get(inputs[1], lane), type);
    const uint64_t result = updated(old, b, warp.get(instruction.last_operand(), lane), instruction);
    std::memcpy(places[lane], &result, type.bytes());
    if (kReturnsOld) warp.set(instruction.operands[0], lane, old);
  });
}

}  // namespace

Operation decode_atomic(Mnemonic& mnemonic, Instruction& instruction) {
  const bool returns_old = mnemonic.opcode() == "atom";
  const Type type = mnemonic.type();
  if ((!returns_old && mnemonic.opcode() != "red") || type.bytes() == 0) return {};
  const auto choice =
      mnemonic.take_one_of({"add", "and", "or", "xor", "min", "max", "inc", "dec", "exch", "cas"});
  if (!choice) return {};
  const auto kind = static_cast<Update>(*choice);
  if (kind != Update::kAdd && !type.is_integer()) return {};
  if (type.is_float16()) mnemonic.take("noftz");
  instruction.option = *choice;
  instruction.space = take_space(mnemonic);
  if (!returns_old) return {update<false>, 2};
  return {update<true>, kind == Update::kCompareAndSwap ? 4U : 3U};
}

}  // namespace emulator::ptx
