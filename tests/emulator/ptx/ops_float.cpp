#include <cmath>

#include "emulator/ptx/extremes.hpp"

// Arithmetic in float32 and float64. What a GPU approximates is computed to full precision.
namespace emulator::ptx {
namespace {

template <class T>
Operation decode_rounded(std::string_view opcode) {
  if (opcode == "add") return lanewise([](T a, T b) { return a + b; });
  if (opcode == "sub") return lanewise([](T a, T b) { return a - b; });
  if (opcode == "mul") return lanewise([](T a, T b) { return a * b; });
  if (opcode == "fma" || opcode == "mad") return lanewise([](T a, T b, T c) { return std::fma(a, b, c); });
  if (opcode == "div") return lanewise([](T a, T b) { return a / b; });
  if (opcode == "rcp") return lanewise([](T a) { return 1 / a; });
  if (opcode == "sqrt") return lanewise([](T a) { return std::sqrt(a); });
  if (opcode == "rsqrt") return lanewise([](T a) { return static_cast<T>(1 / std::sqrt(double{a})); });
  return {};
}

template <class T>
Operation decode_exact(Mnemonic& mnemonic) {
  const std::string_view opcode = mnemonic.opcode();
  if (opcode == "neg") return lanewise([](T a) { return -a; });
  if (opcode == "abs") return lanewise([](T a) { return std::abs(a); });
  if (opcode == "copysign") return lanewise([](T sign, T size) { return std::copysign(size, sign); });
  if (opcode == "min") {
    if (mnemonic.take("NaN")) return lanewise([](T a, T b) { return minimum(a, b, true); });
    return lanewise([](T a, T b) { return minimum(a, b, false); });
  }
  if (opcode == "max") {
    if (mnemonic.take("NaN")) return lanewise([](T a, T b) { return maximum(a, b, true); });
    return lanewise([](T a, T b) { return maximum(a, b, false); });
  }
  return {};
}

Operation decode_transcendental(std::string_view opcode) {
  if (opcode == "ex2") return lane_by_lane([](float a) { return std::exp2(a); });
  if (opcode == "lg2") return lane_by_lane([](float a) { return std::log2(a); });
  if (opcode == "sin") return lane_by_lane([](float a) { return std::sin(a); });
  if (opcode == "cos") return lane_by_lane([](float a) { return std::cos(a); });
  if (opcode == "tanh") return lane_by_lane([](float a) { return std::tanh(a); });
  return {};
}

double flushed(double value) {
  return std::fpclassify(value) == FP_SUBNORMAL ? std::copysign(0.0, value) : value;
}

// The only two instructions that flush float64's subnormals. They start the Newton steps of a division or a
// root.
Operation decode_flushing_float64(std::string_view opcode) {
  if (opcode == "rcp") return lane_by_lane([](double a) { return flushed(1 / flushed(a)); });
  if (opcode == "rsqrt") return lane_by_lane([](double a) { return 1 / std::sqrt(flushed(a)); });
  return {};
}

}  // namespace

Operation decode_float(Mnemonic& mnemonic, Instruction& instruction) {
  const std::string_view opcode = mnemonic.opcode();
  const Type type = mnemonic.type();
  if (type.kind != Kind::kFloat) return {};
  mnemonic.take_one_of({"approx", "full"});
  instruction.flushes = mnemonic.take("ftz");
  if (type == kFloat64 && instruction.flushes) return decode_flushing_float64(opcode);
  instruction.saturates = type == kFloat32 && mnemonic.take("sat");
  instruction.rounding = take_rounding(mnemonic);
  Operation operation = for_float(type, [&]<class T>(T) {
    const Operation rounded = decode_rounded<T>(opcode);
    return rounded.run != nullptr ? rounded : decode_exact<T>(mnemonic);
  });
  if (operation.run == nullptr && type == kFloat32) operation = decode_transcendental(opcode);
  return with_float_modifiers(operation, instruction);
}

}  // namespace emulator::ptx
