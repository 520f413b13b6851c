#include <cmath>

#include "emulator/ptx/float16.hpp"
#include "emulator/ptx/lanewise.hpp"

// cvt. The common pairs of types have handlers that vectorize; the rest go through float64, lane by lane.
namespace emulator::ptx {
namespace {

enum ConvertOption : uint32_t { kToWhole = 1, kRelu = 2 };

// Cuts each word to `type`, and extends it to 32 bits again.
void extend_words(Row& words, Type type) {
  if (type.bits >= 32) return;
  const uint32_t kept = (1U << type.bits) - 1;
  const uint32_t sign = type.is_signed() ? 1U << (type.bits - 1) : 0;
  for (uint32_t& word : words) word = ((word & kept) ^ sign) - sign;
}

// The destination register may be wider than the result's type, and is then filled by that type's sign.
void convert_integer(Warp& warp, const Instruction& instruction, Mask lanes) {
  const Operand& to = instruction.operands[0];
  const Operand& from = instruction.operands[1];
  Row low = warp.low(from);
  extend_words(low, instruction.source_type);
  extend_words(low, instruction.type);
  assign(warp.low(to), low, lanes);
  if (!to.wide) return;
  const Type last_extended = instruction.type.bits == 64 ? instruction.source_type : instruction.type;
  if (last_extended.bits == 64) {
    assign(warp.high(to), warp.high(from), lanes);
    return;
  }
  const uint32_t sign_bits = last_extended.is_signed() ? ~0U : 0;
  Row high;
  for (int lane = 0; lane < kLanes; ++lane) high[lane] = (0 - (low[lane] >> 31)) & sign_bits;
  assign(warp.high(to), high, lanes);
}

void widen_to_float32(Warp& warp, const Instruction& instruction, Mask lanes) {
  const Row floats = widen_row(warp.low(instruction.operands[1]), 0, instruction.source_type.kind);
  assign(warp.low(instruction.operands[0]), floats, lanes);
}

// To nearest. Of a pair's two inputs the first becomes the high half.
void narrow_from_float32(Warp& warp, const Instruction& instruction, Mask lanes) {
  Row words = narrow_row(warp.low(instruction.last_operand()), instruction.type.kind);
  if (instruction.type.is_pair()) {
    const Row high = narrow_row(warp.low(instruction.operands[1]), instruction.type.kind);
    for (int lane = 0; lane < kLanes; ++lane) words[lane] |= high[lane] << 16;
  }
  assign(warp.low(instruction.operands[0]), words, lanes);
}

double to_double(uint64_t bits, Type type) {
  if (type.is_float16()) return widen(static_cast<uint32_t>(bits), type.kind);
  if (type.kind == Kind::kFloat) return type.bits == 32 ? from_bits<float>(bits) : from_bits<double>(bits);
  bits = extend(bits, type);
  return type.is_signed() ? static_cast<double>(static_cast<int64_t>(bits)) : static_cast<double>(bits);
}

// `value` is whole. What is out of range becomes the nearest end of the range.
uint64_t to_integer(double value, Type type, Type source) {
  const uint64_t top_bit = uint64_t{1} << (type.bits - 1);
  if (std::isnan(value)) return type.bits == 64 || source.bits == 64 ? extend(top_bit, type) : 0;
  const auto half_range = static_cast<double>(top_bit);
  if (!type.is_signed()) {
    return value >= 2 * half_range ? 2 * top_bit - 1 : value <= 0 ? 0 : static_cast<uint64_t>(value);
  }
  if (value >= half_range) return top_bit - 1;
  return to_bits(static_cast<int64_t>(value < -half_range ? -half_range : value));
}

// The CPU is in the instruction's rounding mode.
uint64_t convert_value(uint64_t bits, const Instruction& instruction) {
  const Type type = instruction.type;
  double value = to_double(bits, instruction.source_type);
  if ((instruction.option & kToWhole) != 0) value = std::nearbyint(value);
  if ((instruction.option & kRelu) != 0 && value < 0) value = 0;
  if (type.is_integer()) return to_integer(value, type, instruction.source_type);
  if (type.is_float16()) return narrow(value, type.kind, instruction.rounding);
  return type.bits == 32 ? to_bits(static_cast<float>(value)) : to_bits(value);
}

void convert_through_float64(Warp& warp, const Instruction& instruction, Mask lanes) {
  for_each_lane(lanes, [&](int lane) {
    uint64_t result = convert_value(warp.get(instruction.last_operand(), lane), instruction);
    if (instruction.type.is_pair())
      result |= convert_value(warp.get(instruction.operands[1], lane), instruction) << 16;
    warp.set(instruction.operands[0], lane, result);
  });
}

// TensorFloat-32 is float32 without the last 13 bits. Infinities and NaNs stay as they are.
Operation decode_to_tf32(Mnemonic& mnemonic, Instruction& instruction) {
  const std::optional<uint32_t> ties_away = mnemonic.take_one_of({"rn", "rna"});
  if (!ties_away) return {};
  instruction.option = *ties_away;
  return lanewise([](uint32_t bits, Option away) {
    const uint32_t rounded = (bits + 0xfff + ((bits >> 13 | away.value) & 1)) & ~0x1fffU;
    return (bits & 0x7f800000) == 0x7f800000 ? bits : rounded;
  });
}

// Empty if the conversion has no handler of its own.
Operation decode_vectorized(const Instruction& instruction) {
  const Type to = instruction.type;
  const Type from = instruction.source_type;
  if (instruction.option == kToWhole && to == kFloat32 && from == kFloat32) {
    return lanewise([](float a) { return std::nearbyint(a); });
  }
  if (instruction.option != 0) return {};
  if (from.is_float16() && to == kFloat32) return {widen_to_float32, 2};
  if (from == kFloat32 && to.is_float16() && instruction.rounding == Rounding::kNearest) {
    return {narrow_from_float32, to.is_pair() ? 3U : 2U};
  }
  return for_float(to, [from]<class To>(To) {
    const auto make = []<class From>(From) { return lanewise([](From a) { return static_cast<To>(a); }); };
    return from.is_integer() ? for_integer(from, make) : for_float(from, make);
  });
}

}  // namespace

Operation decode_convert(Mnemonic& mnemonic, Instruction& instruction) {
  if (mnemonic.opcode() != "cvt" || mnemonic.types().size() != 2) return {};
  const Type to = instruction.type = mnemonic.types()[0];
  const Type from = instruction.source_type = mnemonic.types()[1];
  if (to.is_integer() && from.is_integer()) return {convert_integer, 2};
  if (to.kind == Kind::kTensorFloat) return decode_to_tf32(mnemonic, instruction);
  if (from.is_pair() || from.kind == Kind::kTensorFloat) return {};

  instruction.rounding = take_rounding(mnemonic);
  if (const auto rounding = mnemonic.take_one_of({"rni", "rmi", "rpi", "rzi"})) {
    instruction.rounding = static_cast<Rounding>(*rounding);
    instruction.option |= kToWhole;
  }
  if (mnemonic.take("relu")) instruction.option |= kRelu;
  instruction.flushes = mnemonic.take("ftz");
  instruction.saturates = (to == kFloat32 || to.is_integer()) && mnemonic.take("sat");
  Operation operation = decode_vectorized(instruction);
  if (operation.run == nullptr) operation = {convert_through_float64, to.is_pair() ? 3U : 2U};
  return with_float_modifiers(operation, instruction);
}

}  // namespace emulator::ptx
