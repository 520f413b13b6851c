#include <cmath>

#include "emulator/ptx/extremes.hpp"
#include "emulator/ptx/float16.hpp"

// Arithmetic on float16 and bfloat16, alone or in pairs. It is rare: kernels compute in float32.
namespace emulator::ptx {
namespace {

struct Function {
  std::string_view opcode;
  size_t inputs;
  double (*apply)(double a, double b, double c);
};

constexpr Function kFunctions[] = {
    {"add", 2, [](double a, double b, double) { return a + b; }},
    {"sub", 2, [](double a, double b, double) { return a - b; }},
    {"mul", 2, [](double a, double b, double) { return a * b; }},
    {"fma", 3, [](double a, double b, double c) { return std::fma(a, b, c); }},
    {"neg", 1, [](double a, double, double) { return -a; }},
    {"abs", 1, [](double a, double, double) { return std::abs(a); }},
    {"min", 2, [](double a, double b, double) { return minimum(a, b, false); }},
    {"max", 2, [](double a, double b, double) { return maximum(a, b, false); }},
};

void compute(Warp& warp, const Instruction& instruction, Mask lanes) {
  const Function& function = kFunctions[instruction.option];
  const Type type = instruction.type;
  for_each_lane(lanes, [&](int lane) {
    uint32_t result = 0;
    for (uint32_t shift = 0; shift < type.bits; shift += 16) {
      std::array<double, 3> inputs{};
      for (size_t i = 0; i < function.inputs; ++i) {
        inputs[i] = widen(warp.low(instruction.operands[1 + i])[lane] >> shift, type.kind);
      }
      result |= uint32_t{narrow(function.apply(inputs[0], inputs[1], inputs[2]), type.kind)} << shift;
    }
    warp.low(instruction.operands[0])[lane] = result;
  });
}

}  // namespace

Operation decode_float16(Mnemonic& mnemonic, Instruction& instruction) {
  if (!mnemonic.type().is_float16()) return {};
  mnemonic.take("rn");
  for (uint32_t index = 0; index < std::size(kFunctions); ++index) {
    if (kFunctions[index].opcode != mnemonic.opcode()) continue;
    instruction.option = index;
    return {compute, 1 + kFunctions[index].inputs};
  }
  return {};
}

}  // namespace emulator::ptx
