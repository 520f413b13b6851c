#include "emulator/ptx/lanewise.hpp"

// Integer arithmetic. It wraps, so where the sign does not matter it is done on unsigned words.
namespace emulator::ptx {
namespace {

template <class T>
using Word = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;

// Twice as wide as T, with its sign.
template <class T>
using Doubled = std::conditional_t<
    std::is_signed_v<T>,
    std::conditional_t<sizeof(T) == 8, __int128_t, std::conditional_t<sizeof(T) == 4, int64_t, int32_t>>,
    std::conditional_t<sizeof(T) == 8, __uint128_t, std::conditional_t<sizeof(T) == 4, uint64_t, uint32_t>>>;

template <class T>
Doubled<T> full_product(T a, T b) {
  return static_cast<Doubled<T>>(a) * static_cast<Doubled<T>>(b);
}

template <class T>
Word<T> high_product(T a, T b) {
  return static_cast<Word<T>>(full_product(a, b) >> (8 * sizeof(T)));
}

template <class T>
T negated(T a) {
  return static_cast<T>(0 - static_cast<Word<T>>(a));
}

Halves sum(Halves a, Halves b) {
  const uint32_t low = a.low + b.low;
  return {low, a.high + b.high + (low < a.low ? 1 : 0)};
}

// On a GPU, neither a zero divisor nor an overflow traps.
template <class T>
T quotient(T a, T b) {
  if (b == 0) return static_cast<T>(-1);
  return std::is_signed_v<T> && b == static_cast<T>(-1) ? negated(a) : static_cast<T>(a / b);
}

template <class T>
T remainder(T a, T b) {
  if (b == 0) return static_cast<T>(-1);
  return std::is_signed_v<T> && b == static_cast<T>(-1) ? 0 : static_cast<T>(a % b);
}

enum CarryOption : uint32_t { kCarryIn = 1, kCarryOut = 2, kSubtracts = 4, kMultiplies = 8, kHighHalf = 16 };

// add.cc, addc, sub.cc, subc, mad.cc and madc. In a subtraction the flag is the borrow.
void with_carry(Warp& warp, const Instruction& instruction, Mask lanes) {
  const Type type = instruction.type;
  const Type word{Kind::kUnsigned, type.bits};
  const uint32_t option = instruction.option;
  Row& carry = warp.rows[kCarry];
  for_each_lane(lanes, [&](int lane) {
    const auto input = [&](int index) { return warp.get(instruction.operands[index], lane); };
    uint64_t first = input(1);
    if ((option & kMultiplies) != 0) {
      const uint64_t a = extend(first, type);
      const uint64_t b = extend(input(2), type);
      const __uint128_t product = type.is_signed()
                                      ? full_product(static_cast<int64_t>(a), static_cast<int64_t>(b))
                                      : full_product(a, b);
      first = static_cast<uint64_t>(product >> ((option & kHighHalf) != 0 ? type.bits : 0));
    }
    const __uint128_t left = extend(first, word);
    const __uint128_t right = __uint128_t{extend(input(instruction.operand_count - 1), word)} +
                              ((option & kCarryIn) != 0 ? carry[lane] : 0);
    const __uint128_t result = (option & kSubtracts) != 0 ? left - right : left + right;
    warp.set(instruction.operands[0], lane, static_cast<uint64_t>(result));
    if ((option & kCarryOut) != 0) carry[lane] = static_cast<uint32_t>(result >> type.bits) & 1;
  });
}

Operation decode_carry(Mnemonic& mnemonic, Instruction& instruction, bool carries_out) {
  const std::string_view opcode = mnemonic.opcode();
  uint32_t& option = instruction.option;
  if (carries_out) option |= kCarryOut;
  if (opcode.ends_with('c')) option |= kCarryIn;
  if (opcode.starts_with("sub")) option |= kSubtracts;
  if (!opcode.starts_with("mad")) return {with_carry, 3};
  option |= kMultiplies;
  if (mnemonic.take_one_of({"lo", "hi"}) == 1U) option |= kHighHalf;
  return {with_carry, 4};
}

Operation decode_product(Mnemonic& mnemonic, bool adds) {
  const Type type = mnemonic.type();
  if (mnemonic.take("lo")) {
    const auto make = [adds]<class T>(T) {
      return adds ? lanewise([](T a, T b, T c) { return a * b + c; })
                  : lanewise([](T a, T b) { return a * b; });
    };
    return type.bits == 64 ? make(uint64_t{}) : make(uint32_t{});
  }
  if (mnemonic.take("hi")) {
    return for_integer(type, [adds]<class T>(T) {
      if (adds) return lane_by_lane([](T a, T b, Word<T> c) { return high_product(a, b) + c; });
      return lanewise([](T a, T b) { return high_product(a, b); });
    });
  }
  if (!mnemonic.take("wide")) return {};
  return for_integer(type, [adds]<class T>(T) -> Operation {
    if constexpr (sizeof(T) == 8) {
      return {};
    } else {
      if (adds) return lanewise([](T a, T b, Word<Doubled<T>> c) { return full_product(a, b) + c; });
      return lanewise([](T a, T b) { return full_product(a, b); });
    }
  });
}

Operation decode_signless(std::string_view opcode, bool wide) {
  if (opcode == "add") {
    if (wide) return lanewise([](Halves a, Halves b) { return sum(a, b); });
    return lanewise([](uint32_t a, uint32_t b) { return a + b; });
  }
  if (opcode == "sub") {
    if (wide) return lanewise([](uint64_t a, uint64_t b) { return a - b; });
    return lanewise([](uint32_t a, uint32_t b) { return a - b; });
  }
  if (wide) return lanewise([](uint64_t a) { return negated(a); });
  return lanewise([](uint32_t a) { return negated(a); });
}

}  // namespace

Operation decode_integer(Mnemonic& mnemonic, Instruction& instruction) {
  const std::string_view opcode = mnemonic.opcode();
  const Type type = mnemonic.type();
  if (!type.is_integer()) return {};
  const bool carries_out = (opcode == "add" || opcode == "sub" || opcode == "mad") && mnemonic.take("cc");
  if (carries_out) return decode_carry(mnemonic, instruction, true);
  if (opcode == "addc" || opcode == "subc" || opcode == "madc") {
    return decode_carry(mnemonic, instruction, mnemonic.take("cc"));
  }
  if (opcode == "add" || opcode == "sub" || opcode == "neg") return decode_signless(opcode, type.bits == 64);
  if (opcode == "mul" || opcode == "mad") return decode_product(mnemonic, opcode == "mad");
  return for_integer(type, [opcode]<class T>(T) -> Operation {
    if (opcode == "div") return lane_by_lane([](T a, T b) { return quotient(a, b); });
    if (opcode == "rem") return lane_by_lane([](T a, T b) { return remainder(a, b); });
    if (opcode == "min") return lanewise([](T a, T b) { return a < b ? a : b; });
    if (opcode == "max") return lanewise([](T a, T b) { return a < b ? b : a; });
    if constexpr (std::is_signed_v<T>) {
      if (opcode == "abs") return lanewise([](T a) { return a < 0 ? negated(a) : a; });
    }
    return {};
  });
}

}  // namespace emulator::ptx
