#pragma once

#include <cstdint>
#include <string_view>

namespace emulator::ptx {

enum class Kind : uint8_t {
  kNone,
  kPredicate,
  kBits,
  kUnsigned,
  kSigned,
  kFloat,
  kHalf,
  kBFloat,
  kTensorFloat
};

struct Type {
  Kind kind = Kind::kNone;
  uint8_t bits = 0;  // 32 for the pairs f16x2 and bf16x2

  constexpr uint32_t bytes() const { return bits / 8; }
  constexpr bool is_signed() const { return kind == Kind::kSigned; }
  constexpr bool is_integer() const { return kind == Kind::kBits || kind == Kind::kUnsigned || is_signed(); }
  constexpr bool is_float16() const { return kind == Kind::kHalf || kind == Kind::kBFloat; }
  constexpr bool is_pair() const { return is_float16() && bits == 32; }
  explicit constexpr operator bool() const { return kind != Kind::kNone; }
  bool operator==(const Type&) const = default;
};

constexpr Type kFloat32{Kind::kFloat, 32};
constexpr Type kFloat64{Kind::kFloat, 64};

// `name` has no leading dot. The result is false if it is no type, or one that the interpreter lacks.
constexpr Type parse_type(std::string_view name) {
  if (name == "pred") return {Kind::kPredicate, 1};
  if (name == "f32") return kFloat32;
  if (name == "f64") return kFloat64;
  if (name == "f16") return {Kind::kHalf, 16};
  if (name == "f16x2") return {Kind::kHalf, 32};
  if (name == "bf16") return {Kind::kBFloat, 16};
  if (name == "bf16x2") return {Kind::kBFloat, 32};
  if (name == "tf32") return {Kind::kTensorFloat, 32};
  if (name.empty() || (name[0] != 'b' && name[0] != 'u' && name[0] != 's')) return {};
  const Kind kind = name[0] == 'b' ? Kind::kBits : name[0] == 'u' ? Kind::kUnsigned : Kind::kSigned;
  name.remove_prefix(1);
  const uint8_t bits = name == "8" ? 8 : name == "16" ? 16 : name == "32" ? 32 : name == "64" ? 64 : 0;
  return bits == 0 ? Type{} : Type{kind, bits};
}

// The low bits of `value` that `type` holds, extended by its sign or by zeros.
constexpr uint64_t extend(uint64_t value, Type type) {
  const int spare = 64 - type.bits;
  value <<= spare;
  return type.is_signed() ? static_cast<uint64_t>(static_cast<int64_t>(value) >> spare) : value >> spare;
}

}  // namespace emulator::ptx
