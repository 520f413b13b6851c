#include <cstdio>
#include <cstring>

#include "emulator/ptx/memory.hpp"
#include "emulator/ptx/operations.hpp"

// Branches and barriers, which the scheduler carries out, and the ways in which a kernel reports a failure.
namespace emulator::ptx {
namespace {

template <class T>
std::byte* locate_argument(Warp& warp, int lane, const Operand& parameter, bool writes) {
  return warp.memory->locate(warp, lane, warp.get(parameter, lane),
                             {Space::kParameter, sizeof(T), 1, writes});
}

template <class T>
T read_argument(Warp& warp, int lane, const Operand& parameter) {
  T value;
  std::memcpy(&value, locate_argument<T>(warp, lane, parameter, false), sizeof value);
  return value;
}

std::string read_text(Warp& warp, int lane, const Operand& parameter) {
  std::string text;
  for (auto address = read_argument<uint64_t>(warp, lane, parameter);; ++address) {
    const auto character = static_cast<char>(*warp.memory->locate(warp, lane, address, {Space::kGeneric, 1}));
    if (character == '\0') return text;
    text += character;
  }
}

// __assertfail(message, file, line, function, size of a character)
void fail_assertion(Warp& warp, const Instruction& instruction, Mask lanes) {
  const int lane = first_lane(lanes);
  const Operand* arguments = instruction.operands;
  throw LaneFault{"device-side assert '" + read_text(warp, lane, arguments[0]) + "' failed at " +
                      read_text(warp, lane, arguments[1]) + ":" +
                      std::to_string(read_argument<uint32_t>(warp, lane, arguments[2])),
                  lane};
}

// result = vprintf(format, values). The format is printed as it stands, once a warp. LibTorch's attention
// kernels print "FATAL" and return when they were built for another architecture.
void print(Warp& warp, const Instruction& instruction, Mask lanes) {
  const int first = first_lane(lanes);
  std::string text = read_text(warp, first, instruction.operands[1]);
  if (text.find("FATAL") != std::string::npos) {
    text.resize(text.find_last_not_of('\n') + 1);
    throw LaneFault{"the kernel printed '" + text + "'", first};
  }
  std::fputs(text.c_str(), stderr);
  for_each_lane(lanes, [&](int lane) {
    std::memset(locate_argument<int32_t>(warp, lane, instruction.operands[0], true), 0, sizeof(int32_t));
  });
}

void trap(Warp& /*warp*/, const Instruction& /*instruction*/, Mask lanes) {
  throw LaneFault{"trap", first_lane(lanes)};
}

// A barrier for a part of the block has one more operand, and so is refused.
Operation decode_barrier(Mnemonic& mnemonic, Instruction& instruction) {
  if (mnemonic.take("warp")) {
    instruction.control = Control::kWarpBarrier;
    return mnemonic.take("sync") ? Operation{do_nothing, 1} : Operation{};
  }
  mnemonic.take("cta");
  mnemonic.take("aligned");
  instruction.control = Control::kBlockBarrier;
  if (mnemonic.take("sync")) return {do_nothing, 1};
  const auto reduction = mnemonic.take_one_of({"popc", "and", "or"});
  if (!reduction || !mnemonic.take("red")) return {};
  instruction.option = kCountTrue + *reduction;
  return {do_nothing, 3};
}

}  // namespace

Operation decode_control(Mnemonic& mnemonic, Instruction& instruction) {
  const std::string_view opcode = mnemonic.opcode();
  if (opcode == "bra" || opcode == "ret" || opcode == "exit") {
    mnemonic.take("uni");
    instruction.control = opcode == "bra" ? Control::kBranch : Control::kExit;
    return {do_nothing, 0};
  }
  if (opcode == "bar" || opcode == "barrier") return decode_barrier(mnemonic, instruction);
  if (opcode == "membar" || opcode == "fence") {
    mnemonic.drop_memory_hints();
    return {do_nothing, 0};
  }
  // Kernels never overlap here, so none has another to wait for.
  if (opcode == "griddepcontrol" && mnemonic.take_one_of({"wait", "launch_dependents"}))
    return {do_nothing, 0};
  if (opcode == "nanosleep") return {do_nothing, 1};
  if (opcode == "trap" || opcode == "brkpt") return {trap, 0};
  if (opcode == "__assertfail") return {fail_assertion, 5};
  if (opcode == "vprintf") return {print, 3};
  return {};
}

}  // namespace emulator::ptx
