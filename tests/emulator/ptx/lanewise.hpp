#pragma once

#include <type_traits>
#include <utility>

#include "emulator/ptx/operations.hpp"

// Makes a handler of a function of one lane's values: `lanewise([](float a, float b) { return a + b; })`. The
// function's types say how the operands are read and the result is written.
namespace emulator::ptx {

// A 64-bit value as it lies in the registers, for operations that are cheaper on the halves.
struct Halves {
  uint32_t low;
  uint32_t high;
};

// As a function's last parameter, receives the instruction's option in place of an operand.
struct Option {
  uint32_t value;
};

template <class T>
T from_bits(uint64_t bits) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<T>(bits);
  } else {
    return std::bit_cast<T>(static_cast<std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>>(bits));
  }
}

template <class T>
uint64_t to_bits(T value) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<uint64_t>(value);
  } else {
    return std::bit_cast<std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>>(value);
  }
}

template <class T>
class Input {
 public:
  Input(Warp& warp, const Instruction& instruction, size_t operand)
      : rows_(&warp.low(instruction.operands[operand])) {}

  T operator[](int lane) const {
    if constexpr (std::is_same_v<T, Halves>) {
      return {rows_[0][lane], rows_[1][lane]};
    } else if constexpr (sizeof(T) == 8) {
      return from_bits<T>(rows_[0][lane] | uint64_t{rows_[1][lane]} << 32);
    } else {
      return from_bits<T>(rows_[0][lane]);
    }
  }

 private:
  const Row* rows_;
};

template <>
class Input<Option> {
 public:
  Input(Warp& /*warp*/, const Instruction& instruction, size_t /*operand*/) : option_{instruction.option} {}
  Option operator[](int /*lane*/) const { return option_; }

 private:
  Option option_;
};

template <class T>
void put(Row* rows, int lane, T value) {
  if constexpr (std::is_same_v<T, Halves>) {
    rows[0][lane] = value.low;
    rows[1][lane] = value.high;
  } else {
    rows[0][lane] = static_cast<uint32_t>(to_bits(value));
    if constexpr (sizeof(T) == 8) rows[1][lane] = to_bits(value) >> 32;
  }
}

template <class Function, class Signature = decltype(&Function::operator())>
struct Lanewise;

template <class Function, class Result, class... Parameters>
struct Lanewise<Function, Result (Function::*)(Parameters...) const> {
  using Positions = std::index_sequence_for<Parameters...>;
  static constexpr size_t kOperands = (1 + ... + (std::is_same_v<Parameters, Option> ? 0 : 1));

  // Computes all 32 lanes in a loop that vectorizes, and keeps the active ones.
  static void all_lanes(Warp& warp, const Instruction& instruction, Mask lanes) {
    Row* destination = &warp.low(instruction.operands[0]);
    Row spare[2];
    Row* results = lanes == kAllLanes ? destination : spare;
    with_inputs(warp, instruction, Positions(), [results](Input<Parameters>... inputs) {
#pragma GCC ivdep
      for (int lane = 0; lane < kLanes; ++lane) put(results, lane, Function()(inputs[lane]...));
    });
    if (lanes != kAllLanes) merge(destination, spare, sizeof(Result) == 8 ? 2 : 1, lanes);
  }

  static void active_lanes(Warp& warp, const Instruction& instruction, Mask lanes) {
    Row* destination = &warp.low(instruction.operands[0]);
    with_inputs(warp, instruction, Positions(), [=](Input<Parameters>... inputs) {
      for_each_lane(lanes, [&](int lane) { put(destination, lane, Function()(inputs[lane]...)); });
    });
  }

  template <size_t... kPositions, class Use>
  static void with_inputs(Warp& warp, const Instruction& instruction,
                          std::index_sequence<kPositions...> /*all*/, Use use) {
    use(Input<Parameters>(warp, instruction, 1 + kPositions)...);
  }
};

// The function must be safe on any bits, as it also sees the inactive lanes.
template <class Function>
Operation lanewise(Function /*stateless*/) {
  return {Lanewise<Function>::all_lanes, Lanewise<Function>::kOperands};
}

// For a function that does not vectorize.
template <class Function>
Operation lane_by_lane(Function /*stateless*/) {
  return {Lanewise<Function>::active_lanes, Lanewise<Function>::kOperands};
}

// Calls `make` with a zero of the C++ type that matches an integer type of 16 bits or more.
template <class Make>
Operation for_integer(Type type, Make make) {
  if (!type.is_integer()) return {};
  if (type.bits == 16) return type.is_signed() ? make(int16_t{}) : make(uint16_t{});
  if (type.bits == 32) return type.is_signed() ? make(int32_t{}) : make(uint32_t{});
  if (type.bits == 64) return type.is_signed() ? make(int64_t{}) : make(uint64_t{});
  return {};
}

template <class Make>
Operation for_float(Type type, Make make) {
  if (type.kind != Kind::kFloat) return {};
  return type.bits == 32 ? make(float{}) : make(double{});
}

}  // namespace emulator::ptx
