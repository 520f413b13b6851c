#include "emulator/ptx/float16.hpp"
#include "emulator/ptx/lanewise.hpp"

namespace emulator::ptx {
namespace {

// A comparison is the set of outcomes for which it holds.
enum Outcome : uint32_t { kLess = 1, kEqual = 2, kGreater = 4, kUnordered = 8 };

std::optional<uint32_t> take_comparison(Mnemonic& mnemonic) {
  // Each name stands at the position of its set.
  if (const auto outcomes = mnemonic.take_one_of(
          {"", "lt", "eq", "le", "gt", "ne", "ge", "num", "nan", "ltu", "equ", "leu", "gtu", "neu", "geu"})) {
    return outcomes;
  }
  return mnemonic.take_one_of({"", "lo", "", "ls", "hi", "", "hs"});
}

template <class T>
uint32_t holds(T a, T b, uint32_t outcomes) {
  uint32_t outcome = (a < b ? kLess : 0U) | (a == b ? kEqual : 0U) | (a > b ? kGreater : 0U);
  if constexpr (std::is_floating_point_v<T>) outcome |= outcome == 0 ? kUnordered : 0U;
  return (outcome & outcomes) != 0 ? 1 : 0;
}

// What `set` writes for true, in each half if it compares pairs.
uint32_t true_value(Type result, Type source) {
  if (result.kind == Kind::kHalf) return 0x3c00;
  if (result.kind == Kind::kBFloat) return 0x3f80;
  if (result == kFloat32) return to_bits(1.0F);
  return source.is_pair() ? 0xffff : ~0U;
}

void compare_float16(Warp& warp, const Instruction& instruction, Mask lanes) {
  const Type source = instruction.source_type;
  const uint32_t if_true = true_value(instruction.type, source);
  const uint32_t outcomes = instruction.option;
  Row results{};
  for (uint32_t shift = 0; shift < source.bits; shift += 16) {
    const Row a = widen_row(warp.low(instruction.operands[1]), shift, source.kind);
    const Row b = widen_row(warp.low(instruction.operands[2]), shift, source.kind);
    for (int lane = 0; lane < kLanes; ++lane) {
      results[lane] |= holds(from_bits<float>(a[lane]), from_bits<float>(b[lane]), outcomes) * if_true
                       << shift;
    }
  }
  assign(warp.low(instruction.operands[0]), results, lanes);
}

// `set` on other types: the predicate, turned into a value.
void set_value(Warp& warp, const Instruction& instruction, Mask lanes) {
  instruction.unmodified(warp, instruction, lanes);
  const uint32_t if_true = true_value(instruction.type, instruction.source_type);
  Row& results = warp.low(instruction.operands[0]);
  for_each_lane(lanes, [&](int lane) { results[lane] *= if_true; });
}

Operation compare(Type type) {
  const auto make = []<class T>(T) {
    return lanewise([](T a, T b, Option outcomes) { return holds(a, b, outcomes.value); });
  };
  return type.kind == Kind::kFloat ? for_float(type, make) : for_integer(type, make);
}

// testp asks whether a float is in one of these classes.
template <class T>
bool is_in_class(T value, uint32_t choice) {
  const bool finite = __builtin_isfinite(value);
  const bool nan = __builtin_isnan(value);
  const bool normal = __builtin_isnormal(value) || value == 0;
  return std::array{finite, !finite && !nan, !nan, nan, normal, finite && !normal}[choice];
}

Operation decode_testp(Mnemonic& mnemonic, Instruction& instruction) {
  const auto choice =
      mnemonic.take_one_of({"finite", "infinite", "number", "notanumber", "normal", "subnormal"});
  if (!choice) return {};
  instruction.option = *choice;
  return for_float(mnemonic.type(), []<class T>(T) {
    return lane_by_lane([](T a, Option which) { return is_in_class(a, which.value); });
  });
}

}  // namespace

Operation decode_compare(Mnemonic& mnemonic, Instruction& instruction) {
  const std::string_view opcode = mnemonic.opcode();
  if (opcode == "testp") return decode_testp(mnemonic, instruction);
  const bool sets_value = opcode == "set";
  if ((!sets_value && opcode != "setp") || mnemonic.types().size() != (sets_value ? 2 : 1)) return {};
  const std::optional<uint32_t> outcomes = take_comparison(mnemonic);
  if (!outcomes) return {};
  const Type source = mnemonic.types().back();
  instruction.option = *outcomes;
  instruction.type = sets_value ? mnemonic.types()[0] : Type{Kind::kPredicate, 1};
  instruction.source_type = source;
  if (source.is_float16()) return {compare_float16, 3};
  const Operation comparison = compare(source);
  if (sets_value && comparison.run != nullptr) {
    instruction.unmodified = comparison.run;
    return {set_value, 3};
  }
  instruction.flushes = source == kFloat32 && mnemonic.take("ftz");
  return with_float_modifiers(comparison, instruction);
}

}  // namespace emulator::ptx
