#include "emulator/ptx/lanewise.hpp"

// Moves, selections, and conversions between the state spaces' addresses and generic ones.
namespace emulator::ptx {
namespace {

Operation copy(Type type) {
  if (type.bits == 64) return lanewise([](Halves a) { return a; });
  return lanewise([](uint32_t a) { return a; });
}

// `selp d, a, b, predicate`, on each of the values' rows.
template <int kRows>
void select(Warp& warp, const Instruction& instruction, Mask lanes) {
  const Operand* operands = instruction.operands;
  const Mask takes_a = lanes_where(warp, operands[3]);
  for (int row = 0; row < kRows; ++row) {
    Row chosen = warp.rows[operands[2].row + row];
    assign(chosen, warp.rows[operands[1].row + row], takes_a);
    assign(warp.rows[operands[0].row + row], chosen, lanes);
  }
}

// `mov.b32 d, {a, b}`: the first part is the lowest.
void pack(Warp& warp, const Instruction& instruction, Mask lanes) {
  const int parts = instruction.operand_count - 1;
  const int bits = instruction.type.bits / parts;
  const uint32_t kept = ~0U >> (32 - bits);
  Row words[2] = {};
  for (int part = 0; part < parts; ++part) {
    const Row& values = warp.low(instruction.operands[1 + part]);
    Row& word = words[part * bits / 32];
    const int shift = part * bits % 32;
    for (int lane = 0; lane < kLanes; ++lane) word[lane] |= (values[lane] & kept) << shift;
  }
  assign(warp.low(instruction.operands[0]), words[0], lanes);
  if (instruction.type.bits == 64) assign(warp.high(instruction.operands[0]), words[1], lanes);
}

// `mov.b32 {a, b}, s`
void unpack(Warp& warp, const Instruction& instruction, Mask lanes) {
  const int parts = instruction.operand_count - 1;
  const int bits = instruction.type.bits / parts;
  const Row* words = &warp.low(instruction.last_operand());
  for (int part = 0; part < parts; ++part) {
    const Row& word = words[part * bits / 32];
    const int shift = part * bits % 32;
    Row values;
    for (int lane = 0; lane < kLanes; ++lane) values[lane] = word[lane] >> shift;
    assign(warp.low(instruction.operands[part]), values, lanes);
  }
}

Operation decode_mov(const Instruction& instruction) {
  const size_t parts = instruction.operand_count - 1;
  if (parts != 2 && parts != 4) return copy(instruction.type);
  if (instruction.type.bits < 8 * parts) return {};
  return {instruction.group_size(0) == 1 ? pack : unpack, parts + 1};
}

Operation decode_cvta(Mnemonic& mnemonic) {
  const bool from_generic = mnemonic.take("to");
  const Type type = mnemonic.type();
  if (take_space(mnemonic) != Space::kShared) return type.bits == 64 ? copy(type) : Operation{};
  if (type.bits != 64) return {};
  if (from_generic) return lanewise([](uint32_t address) { return Halves{address, 0}; });
  return lanewise([](uint32_t address) { return Halves{address, start_of(Window::kShared) >> 32}; });
}

Operation decode_isspacep(Mnemonic& mnemonic, Instruction& instruction) {
  const Space space = take_space(mnemonic);
  if (space == Space::kGlobal) {
    return lanewise([](uint64_t address) {
      return window_of(address) == Window::kGlobal || window_of(address) == Window::kVariables;
    });
  }
  if (space != Space::kShared && space != Space::kLocal) return {};
  instruction.option = static_cast<uint32_t>(space == Space::kShared ? Window::kShared : Window::kLocal);
  return lanewise([](uint64_t address, Option window) { return address >> kWindowShift == window.value; });
}

}  // namespace

Operation decode_move(Mnemonic& mnemonic, Instruction& instruction) {
  const std::string_view opcode = mnemonic.opcode();
  if (opcode == "isspacep") return decode_isspacep(mnemonic, instruction);
  if (!mnemonic.type()) return {};
  if (opcode == "mov") return decode_mov(instruction);
  if (opcode == "cvta") return decode_cvta(mnemonic);
  if (opcode == "selp") return {mnemonic.type().bits == 64 ? select<2> : select<1>, 4};
  return {};
}

}  // namespace emulator::ptx
