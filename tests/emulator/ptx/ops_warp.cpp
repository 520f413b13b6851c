#include "emulator/ptx/operations.hpp"

// Exchanges between the lanes of a warp. The last operand names the members, whom the scheduler has gathered.
namespace emulator::ptx {
namespace {

enum class Shuffle { kUp, kDown, kButterfly, kIndex };
enum class Vote : uint32_t { kAll, kAny, kUniform, kBallot };
enum class Reduction : uint32_t { kAdd, kMin, kMax, kAnd, kOr, kXor };

// `shfl d|in_range, a, b, c, members`. Bits 8-12 of c mask the lane's segment, and bits 0-4 bound the source
// lane within it. A lane whose source is out of range keeps its own value.
template <Shuffle kMode>
void shuffle(Warp& warp, const Instruction& instruction, Mask lanes) {
  const Operand* inputs = &instruction.last_operand() - 3;
  const Row& values = warp.low(inputs[0]);
  const Row& distances = warp.low(inputs[1]);
  const Row& limits = warp.low(inputs[2]);
  Row sources;
  Row in_range;
  for (int lane = 0; lane < kLanes; ++lane) {
    const auto b = static_cast<int>(distances[lane] & 31);
    const auto segment = static_cast<int>(limits[lane] >> 8 & 31);
    const int bound = (lane & segment) | (static_cast<int>(limits[lane] & 31) & ~segment);
    const int source = kMode == Shuffle::kUp          ? lane - b
                       : kMode == Shuffle::kDown      ? lane + b
                       : kMode == Shuffle::kButterfly ? lane ^ b
                                                      : (lane & segment) | (b & ~segment);
    const bool is_valid = kMode == Shuffle::kUp ? source >= bound : source <= bound;
    sources[lane] = is_valid ? source : lane;
    in_range[lane] = is_valid ? 1 : 0;
  }
  Row results;
  for (int lane = 0; lane < kLanes; ++lane) results[lane] = values[sources[lane]];
  assign(warp.low(instruction.operands[0]), results, lanes);
  if (instruction.operand_count == 6) assign(warp.low(instruction.operands[1]), in_range, lanes);
}

void vote(Warp& warp, const Instruction& instruction, Mask lanes) {
  const Mask agreeing = lanes_where(warp, instruction.operands[1]);
  const Row& members = warp.low(instruction.operands[2]);
  const auto kind = static_cast<Vote>(instruction.option);
  Row results;
  for (int lane = 0; lane < kLanes; ++lane) {
    const Mask voters = members[lane] & lanes;
    const Mask ballot = agreeing & voters;
    results[lane] = kind == Vote::kBallot ? ballot
                    : kind == Vote::kAny  ? ballot != 0
                    : kind == Vote::kAll  ? ballot == voters
                                          : ballot == voters || ballot == 0;
  }
  assign(warp.low(instruction.operands[0]), results, lanes);
}

// `a` and `b` are extended from 32 bits, so a signed comparison is right for either type.
int64_t combine(int64_t a, int64_t b, Reduction kind) {
  switch (kind) {
    case Reduction::kAdd:
      return a + b;
    case Reduction::kMin:
      return a < b ? a : b;
    case Reduction::kMax:
      return a < b ? b : a;
    case Reduction::kAnd:
      return a & b;
    case Reduction::kOr:
      return a | b;
    case Reduction::kXor:
      return a ^ b;
  }
  return a;
}

void reduce(Warp& warp, const Instruction& instruction, Mask lanes) {
  const Row values = warp.low(instruction.operands[1]);
  const auto value_of = [&](int lane) {
    return static_cast<int64_t>(extend(values[lane], instruction.type));
  };
  while (lanes != 0) {
    const int first = first_lane(lanes);
    const Mask own = Mask{1} << first;
    const Mask others = warp.low(instruction.operands[2])[first] & lanes & ~own;
    int64_t total = value_of(first);
    for_each_lane(others, [&](int lane) {
      total = combine(total, value_of(lane), static_cast<Reduction>(instruction.option));
    });
    fill(warp.low(instruction.operands[0]), static_cast<uint32_t>(total), own | others);
    lanes &= ~(own | others);
  }
}

void active_mask(Warp& warp, const Instruction& instruction, Mask lanes) {
  fill(warp.low(instruction.operands[0]), lanes, lanes);
}

}  // namespace

Operation decode_warp(Mnemonic& mnemonic, Instruction& instruction) {
  const std::string_view opcode = mnemonic.opcode();
  if (opcode == "activemask") return {active_mask, 1};
  if (!mnemonic.take("sync")) return {};
  instruction.control = Control::kMemberLanes;
  if (opcode == "shfl") {
    constexpr std::array kShuffles = {shuffle<Shuffle::kUp>, shuffle<Shuffle::kDown>,
                                      shuffle<Shuffle::kButterfly>, shuffle<Shuffle::kIndex>};
    const auto mode = mnemonic.take_one_of({"up", "down", "bfly", "idx"});
    return mode ? Operation{kShuffles[*mode], instruction.group_size(0) == 2 ? 6U : 5U} : Operation{};
  }
  std::optional<uint32_t> kind;
  if (opcode == "vote") {
    kind = mnemonic.take_one_of({"all", "any", "uni", "ballot"});
  } else if (opcode == "redux" && mnemonic.type().is_integer()) {
    kind = mnemonic.take_one_of({"add", "min", "max", "and", "or", "xor"});
  }
  if (!kind) return {};
  instruction.option = *kind;
  return {opcode == "vote" ? vote : reduce, 3};
}

}  // namespace emulator::ptx
