#pragma once

#include <array>
#include <initializer_list>
#include <optional>
#include <span>

#include "emulator/ptx/type.hpp"

namespace emulator::ptx {

// `cvt.rn.sat.f32.f64` as an opcode, modifiers and types. A decoder takes the modifiers that it implements;
// one that is left over makes the instruction a fault, so none is ignored by accident.
class Mnemonic {
 public:
  explicit Mnemonic(std::string_view text);

  std::string_view opcode() const { return opcode_; }
  std::span<const Type> types() const { return {types_.data(), type_count_}; }
  // False unless there is exactly one.
  Type type() const { return type_count_ == 1 ? types_[0] : Type{}; }

  bool take(std::string_view modifier);
  // Takes the first of `choices` that is there, and returns its position.
  std::optional<uint32_t> take_one_of(std::initializer_list<std::string_view> choices);
  // Memory orders, scopes and cache hints mean nothing where one warp runs at a time.
  void drop_memory_hints();
  // Empty if all are taken.
  std::string_view left_over() const { return modifier_count_ == 0 ? std::string_view() : modifiers_[0]; }

 private:
  std::string_view opcode_;
  std::array<std::string_view, 12> modifiers_;
  std::array<Type, 4> types_;
  size_t modifier_count_ = 0;
  size_t type_count_ = 0;
};

}  // namespace emulator::ptx
