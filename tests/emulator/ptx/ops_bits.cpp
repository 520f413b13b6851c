#include <algorithm>

#include "emulator/ptx/lanewise.hpp"

// Logic, shifts and bit fields.
namespace emulator::ptx {
namespace {

template <class T>
constexpr uint32_t kWidth = 8 * sizeof(T);

uint64_t low_ones(uint32_t count) { return count >= 64 ? ~uint64_t{0} : (uint64_t{1} << count) - 1; }

// A shift by the width or more leaves zeros, or copies of the sign.
template <class T>
T shift_left(T value, uint32_t count) {
  return (value << (count % kWidth<T>)) & (count < kWidth<T> ? ~T{0} : 0);
}

template <class T>
T shift_right(T value, uint32_t count) {
  const auto shifted = static_cast<T>(value >> (count < kWidth<T> ? count : kWidth<T> - 1));
  return std::is_signed_v<T> || count < kWidth<T> ? shifted : 0;
}

template <class T>
T extract_field(T value, uint8_t start, uint8_t length) {
  if (length == 0) return 0;
  const auto bits = static_cast<uint8_t>(std::min<uint32_t>(length, kWidth<T>));
  const Type field{std::is_signed_v<T> ? Kind::kSigned : Kind::kUnsigned, bits};
  return static_cast<T>(extend(to_bits(shift_right(value, start)), field));
}

template <class T>
T insert_field(T field, T base, uint8_t start, uint8_t length) {
  const T place = shift_left(static_cast<T>(low_ones(length)), start);
  return (base & ~place) | (shift_left(field, start) & place);
}

template <class T>
T reverse_bits(T value) {
  T reversed = 0;
  for (uint32_t bit = 0; bit < kWidth<T>; ++bit) reversed |= (value >> bit & 1) << (kWidth<T> - 1 - bit);
  return reversed;
}

// The position of the highest bit that is not a copy of the sign, or the shift that brings it to the top.
template <class T>
uint32_t find_top_bit(T value, bool as_shift) {
  auto bits = static_cast<std::make_unsigned_t<T>>(value);
  if (std::is_signed_v<T> && bits >> (kWidth<T> - 1) != 0) bits = ~bits;
  if (bits == 0) return ~0U;
  return as_shift ? std::countl_zero(bits) : kWidth<T> - 1 - std::countl_zero(bits);
}

// Each nibble of `selector` picks one of the 8 bytes of b:a. Its top bit asks for that byte's sign instead.
uint32_t permute_bytes(uint32_t a, uint32_t b, uint32_t selector) {
  const auto pick = [=](uint32_t nibble) {
    const uint32_t byte = ((nibble & 4) != 0 ? b : a) >> (8 * (nibble & 3)) & 0xff;
    return (nibble & 8) != 0 ? (byte >> 7) * 0xff : byte;
  };
  return pick(selector) | pick(selector >> 4) << 8 | pick(selector >> 8) << 16 | pick(selector >> 12) << 24;
}

// Bit 4a + 2b + c of `table` is the result for the bits a, b and c.
uint32_t look_up_logic(uint32_t a, uint32_t b, uint32_t c, uint32_t table) {
  uint32_t result = 0;
  for (int entry = 0; entry < 8; ++entry) {
    if ((table >> entry & 1) == 0) continue;
    result |= ((entry & 4) != 0 ? a : ~a) & ((entry & 2) != 0 ? b : ~b) & ((entry & 1) != 0 ? c : ~c);
  }
  return result;
}

// One function serves words, both halves of a 64-bit value, and predicates.
template <class Function>
Operation bitwise(Type type, Function /*stateless*/) {
  if (type.bits < 64) return lanewise(Function());
  return lanewise(
      [](Halves a, Halves b) { return Halves{Function()(a.low, b.low), Function()(a.high, b.high)}; });
}

// The instructions that have a 32-bit and a 64-bit form, and ignore the sign. T is unsigned.
template <class T>
Operation decode_unsigned(std::string_view opcode) {
  if (opcode == "not") return lanewise([](T a) { return ~a; });
  if (opcode == "shl") return lanewise([](T a, uint32_t count) { return shift_left(a, count); });
  if (opcode == "popc") return lane_by_lane([](T a) { return std::popcount(a); });
  if (opcode == "clz") return lane_by_lane([](T a) { return std::countl_zero(a); });
  if (opcode == "brev") return lane_by_lane([](T a) { return reverse_bits(a); });
  if (opcode != "bfi") return {};
  return lane_by_lane(
      [](T a, T b, uint8_t start, uint8_t length) { return insert_field(a, b, start, length); });
}

// shf and bmsk, whose counts either wrap at 32 or stop there.
Operation decode_wrapping(Mnemonic& mnemonic, Instruction& instruction) {
  const std::optional<uint32_t> wraps = mnemonic.take_one_of({"clamp", "wrap"});
  if (!wraps) return {};
  instruction.option = *wraps;
  static constexpr auto kLimit = [](uint32_t count, Option wrap) {
    return wrap.value != 0 ? count % 32 : std::min(count, 32U);
  };
  if (mnemonic.opcode() == "bmsk") {
    return lane_by_lane([](uint32_t start, uint32_t length, Option wrap) {
      return static_cast<uint32_t>(low_ones(kLimit(length, wrap)) << kLimit(start, wrap));
    });
  }
  if (mnemonic.take("l")) {
    return lanewise([](uint32_t low, uint32_t high, uint32_t count, Option wrap) {
      return shift_left(high, kLimit(count, wrap)) | shift_right(low, 32 - kLimit(count, wrap));
    });
  }
  if (!mnemonic.take("r")) return {};
  return lanewise([](uint32_t low, uint32_t high, uint32_t count, Option wrap) {
    return shift_right(low, kLimit(count, wrap)) | shift_left(high, 32 - kLimit(count, wrap));
  });
}

}  // namespace

Operation decode_bits(Mnemonic& mnemonic, Instruction& instruction) {
  const std::string_view opcode = mnemonic.opcode();
  const Type type = mnemonic.type();
  if (!type.is_integer() && type.kind != Kind::kPredicate) return {};
  if (opcode == "and") return bitwise(type, [](uint32_t a, uint32_t b) { return a & b; });
  if (opcode == "or") return bitwise(type, [](uint32_t a, uint32_t b) { return a | b; });
  if (opcode == "xor") return bitwise(type, [](uint32_t a, uint32_t b) { return a ^ b; });
  if (opcode == "shf" || opcode == "bmsk") return decode_wrapping(mnemonic, instruction);
  if (opcode == "prmt")
    return lanewise([](uint32_t a, uint32_t b, uint32_t c) { return permute_bytes(a, b, c); });
  if (opcode == "lop3") {
    return lane_by_lane(
        [](uint32_t a, uint32_t b, uint32_t c, uint32_t table) { return look_up_logic(a, b, c, table); });
  }
  if (opcode == "bfind") instruction.option = mnemonic.take("shiftamt") ? 1 : 0;
  const Operation signed_or_not = for_integer(type, [opcode]<class T>(T) -> Operation {
    if (opcode == "shr") return lanewise([](T a, uint32_t count) { return shift_right(a, count); });
    if constexpr (sizeof(T) >= 4) {
      if (opcode == "bfe") {
        return lane_by_lane(
            [](T a, uint8_t start, uint8_t length) { return extract_field(a, start, length); });
      }
      if (opcode == "bfind") {
        return lane_by_lane([](T a, Option as_shift) { return find_top_bit(a, as_shift.value != 0); });
      }
    }
    return {};
  });
  if (signed_or_not.run != nullptr) return signed_or_not;
  return type.bits == 64 ? decode_unsigned<uint64_t>(opcode) : decode_unsigned<uint32_t>(opcode);
}

}  // namespace emulator::ptx
