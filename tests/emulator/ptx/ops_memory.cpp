#include <cstring>

#include "emulator/ptx/memory.hpp"
#include "emulator/ptx/operations.hpp"

// Loads, stores and copies. A vector is one access, which is aligned to its whole size.
namespace emulator::ptx {
namespace {

template <class T>
T read_as(const std::byte* place) {
  T value;
  std::memcpy(&value, place, sizeof value);
  return value;
}

Access access_of(const Instruction& instruction, bool writes) {
  const uint32_t bytes = instruction.type.bytes() * (instruction.operand_count - 1);
  return {instruction.space, bytes, bytes, writes};
}

// T has 32 bits or fewer: a 64-bit value moves as two words.
template <class T>
void gather(Row& words, const Memory::Pointers& places, size_t offset, Mask lanes) {
  const auto read = [&](int lane) {
    words[lane] = static_cast<uint32_t>(int64_t{read_as<T>(places[lane] + offset)});
  };
  if (lanes != kAllLanes) return for_each_lane(lanes, read);
#pragma GCC unroll 8
  for (int lane = 0; lane < kLanes; ++lane) read(lane);
}

template <class T>
void scatter(const Row& words, const Memory::Pointers& places, size_t offset, Mask lanes) {
  const auto write = [&](int lane) {
    const auto value = static_cast<T>(words[lane]);
    std::memcpy(places[lane] + offset, &value, sizeof value);
  };
  if (lanes != kAllLanes) return for_each_lane(lanes, write);
#pragma GCC unroll 8
  for (int lane = 0; lane < kLanes; ++lane) write(lane);
}

template <class T>
void load(Warp& warp, const Instruction& instruction, Mask lanes) {
  const Type type = instruction.type;
  const auto places =
      warp.memory->locate_all(warp, lanes, instruction.last_operand(), access_of(instruction, false));
  for (size_t element = 0; element + 1 < instruction.operand_count; ++element) {
    const Operand& to = instruction.operands[element];
    const size_t offset = element * type.bytes();
    gather<T>(warp.low(to), places, offset, lanes);
    if (type.bits == 64) {
      gather<T>(warp.high(to), places, offset + 4, lanes);
    } else if (to.wide) {
      for_each_lane(lanes, [&](int lane) { warp.set(to, lane, extend(warp.low(to)[lane], type)); });
    }
  }
}

template <class T>
void store(Warp& warp, const Instruction& instruction, Mask lanes) {
  const Type type = instruction.type;
  const auto places =
      warp.memory->locate_all(warp, lanes, instruction.operands[0], access_of(instruction, true));
  for (size_t element = 0; element + 1 < instruction.operand_count; ++element) {
    const Operand& from = instruction.operands[1 + element];
    const size_t offset = element * type.bytes();
    scatter<T>(warp.low(from), places, offset, lanes);
    if (type.bits == 64) scatter<T>(warp.high(from), places, offset + 4, lanes);
  }
}

// Whether all 32 lanes hold the same 64-bit value.
bool is_uniform(Warp& warp, const Operand& operand) {
  if (operand.content == Content::kConstant) return true;
  const Row& low = warp.low(operand);
  const Row& high = warp.high(operand);
  uint32_t differences = 0;
  for (int lane = 0; lane < kLanes; ++lane) differences |= (low[lane] ^ low[0]) | (high[lane] ^ high[0]);
  return differences == 0;
}

// Most of a small kernel's loads are of its parameters, at one address for all lanes. Those are read once.
void load_parameter(Warp& warp, const Instruction& instruction, Mask lanes) {
  const Operand& address = instruction.last_operand();
  const std::byte* place =
      warp.memory->find_argument(warp.get(address, 0) + address.offset, access_of(instruction, false).bytes);
  if (place == nullptr || !is_uniform(warp, address)) {
    instruction.unmodified(warp, instruction, lanes);
    return;
  }
  const Type type = instruction.type;
  for (size_t element = 0; element + 1 < instruction.operand_count; ++element, place += type.bytes()) {
    const Operand& to = instruction.operands[element];
    const uint64_t bits = type.bits == 64   ? read_as<uint64_t>(place)
                          : type.bits == 32 ? read_as<uint32_t>(place)
                          : type.bits == 16 ? read_as<uint16_t>(place)
                                            : read_as<uint8_t>(place);
    const uint64_t value = extend(bits, type);
    fill(warp.low(to), static_cast<uint32_t>(value), lanes);
    if (to.wide) fill(warp.high(to), value >> 32, lanes);
  }
}

// `cp.async [shared], [global], bytes, source_bytes` copies at once, and fills the rest with zeros. A lane
// with no source bytes may give any source address.
void copy_to_shared(Warp& warp, const Instruction& instruction, Mask lanes) {
  const Operand& source = instruction.operands[1];
  const uint32_t bytes = warp.low(instruction.operands[2])[0];
  const Row& source_bytes = warp.low(instruction.last_operand());
  const auto to =
      warp.memory->locate_all(warp, lanes, instruction.operands[0], {Space::kShared, bytes, bytes, true});
  for_each_lane(lanes, [&](int lane) {
    const uint32_t copied = source_bytes[lane];
    if (copied > bytes) throw LaneFault{"cp.async reads more bytes than it writes", lane};
    if (copied < bytes) std::memset(to[lane], 0, bytes);
    if (copied == 0) return;
    const uint64_t address = warp.get(source, lane) + source.offset;
    std::memcpy(to[lane], warp.memory->locate(warp, lane, address, {Space::kGlobal, copied, bytes, false}),
                copied);
  });
}

Operation decode_copy(Mnemonic& mnemonic, const Instruction& instruction) {
  if (!mnemonic.take("async")) return {};
  if (mnemonic.take_one_of({"commit_group", "wait_all"})) return {do_nothing, 0};
  if (mnemonic.take("wait_group")) return {do_nothing, 1};
  if (!mnemonic.take("global") || take_space(mnemonic) != Space::kShared) return {};
  // A predicate in place of the source's size would mean the opposite.
  if (instruction.operand_count == 4 && instruction.last_operand().content == Content::kPredicate) return {};
  return {copy_to_shared, instruction.operand_count == 3 ? 3U : 4U};
}

Handler load_for(Type type) {
  if (type.bits == 8) return type.is_signed() ? load<int8_t> : load<uint8_t>;
  if (type.bits == 16) return type.is_signed() ? load<int16_t> : load<uint16_t>;
  return load<uint32_t>;
}

Handler store_for(Type type) {
  return type.bits == 8 ? store<uint8_t> : type.bits == 16 ? store<uint16_t> : store<uint32_t>;
}

}  // namespace

Space take_space(Mnemonic& mnemonic) {
  mnemonic.drop_memory_hints();
  if (mnemonic.take("shared::cta")) return Space::kShared;
  const auto named = mnemonic.take_one_of({"global", "shared", "local", "param", "const"});
  return named ? static_cast<Space>(*named + 1) : Space::kGeneric;
}

Operation decode_memory(Mnemonic& mnemonic, Instruction& instruction) {
  const std::string_view opcode = mnemonic.opcode();
  if (opcode == "cp") return decode_copy(mnemonic, instruction);
  if (opcode != "ld" && opcode != "ldu" && opcode != "st" && opcode != "prefetch") return {};
  instruction.space = take_space(mnemonic);
  if (opcode == "prefetch") return {do_nothing, 1};
  const Type type = mnemonic.type();
  if (type.bytes() == 0) return {};
  const auto vector = mnemonic.take_one_of({"v2", "v4", "v8"});
  const size_t operands = 1 + (vector ? size_t{2} << *vector : 1);
  if (opcode == "st") return {store_for(type), operands};
  if (instruction.space != Space::kParameter) return {load_for(type), operands};
  instruction.unmodified = load_for(type);
  return {load_parameter, operands};
}

}  // namespace emulator::ptx
