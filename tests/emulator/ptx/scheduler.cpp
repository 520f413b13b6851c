#include "emulator/ptx/scheduler.hpp"

#include <algorithm>

#include "emulator/ptx/module.hpp"

// Lanes that branch apart become separate paths. The path that is earliest in the code runs first, and joins
// any that it catches up with, so the two sides of an `if` meet again after it.
namespace emulator::ptx {
namespace {

void add_path(Warp& warp, const Path& path) {
  if (path.lanes == 0) return;
  const auto place = std::ranges::lower_bound(warp.paths, path.position, {}, &Path::position);
  if (place != warp.paths.end() && place->position == path.position) {
    *place = {path.position, place->lanes | path.lanes, false};
  } else {
    warp.paths.insert(place, path);
  }
}

// The lanes that must be at a warp-level instruction before `lanes` may run it.
Mask awaited_lanes(Warp& warp, const Instruction& instruction, Mask lanes) {
  if (instruction.control == Control::kWholeWarp) return warp.alive;
  const Row& members = warp.low(instruction.last_operand());
  Mask awaited = 0;
  for_each_lane(lanes, [&](int lane) { awaited |= members[lane]; });
  return awaited & warp.alive;
}

}  // namespace

void Scheduler::advance(Warp& warp) {
  do {
    for (;;) {
      auto place = std::ranges::find(warp.paths, false, &Path::waiting);
      if (place == warp.paths.end()) break;
      const Path path = *place;
      place = warp.paths.erase(place);
      follow(warp, path, place == warp.paths.end() ? UINT32_MAX : place->position);
    }
  } while (wake_waiting_lanes(warp));
}

// Runs a path until it splits, waits, ends, or reaches the position `next_path`.
void Scheduler::follow(Warp& warp, Path path, uint32_t next_path) {
  const Instruction* const code = code_.data();
  uint32_t position = path.position;
  while (position < next_path) {
    const Instruction& instruction = code[position];
    const Mask lanes =
        instruction.guarded ? path.lanes & lanes_where(warp, instruction.operands[-1]) : path.lanes;
    if (lanes == 0) {
      ++position;
      continue;
    }
    if (instruction.control == Control::kPlain) [[likely]] {
      instruction.run(warp, instruction, lanes);
      ++position;
      continue;
    }
    switch (instruction.control) {
      case Control::kUndecoded:
        decode_at(position, lanes);
        continue;
      case Control::kBranch:
        if (lanes == path.lanes) {
          position = instruction.option;
          continue;
        }
        add_path(warp, {instruction.option, lanes});
        break;
      case Control::kExit:
        warp.alive &= ~lanes;
        break;
      case Control::kBlockBarrier:
        add_path(warp, {position, lanes, true});
        break;
      default:
        if (lanes == warp.alive || (awaited_lanes(warp, instruction, lanes) & ~lanes) == 0) {
          instruction.run(warp, instruction, lanes);
          ++position;
          continue;
        }
        add_path(warp, {position, lanes, true});
    }
    add_path(warp, {position + 1, path.lanes & ~lanes});
    return;
  }
  add_path(warp, {position, path.lanes});
}

// First the guard alone: an instruction that no lane runs is not a fault.
void Scheduler::decode_at(uint32_t position, Mask lanes) {
  const Statement& statement = program_.statements[position];
  Instruction& instruction = code_[position];
  if (statement.guarded && !instruction.guarded) {
    instruction.guarded = true;
    instruction.operands = &program_.operands[statement.first_operand - 1] + 1;
    return;
  }
  try {
    instruction = decode(program_, statement);
  } catch (const Fault& fault) {
    throw LaneFault{fault.what(), first_lane(lanes)};
  }
}

// Every path waits. Returns false if all of them wait for the block.
bool Scheduler::wake_waiting_lanes(Warp& warp) const {
  Mask at_warp_barriers = 0;
  for (const Path& path : warp.paths) {
    if (code_[path.position].control == Control::kWarpBarrier) at_warp_barriers |= path.lanes;
  }
  const Path* stuck = nullptr;
  std::vector<Path> released;
  for (Path& path : warp.paths) {
    const Instruction& instruction = code_[path.position];
    if (instruction.control == Control::kBlockBarrier) continue;
    const Mask awaited = awaited_lanes(warp, instruction, path.lanes);
    if ((awaited & ~path.lanes) == 0) {  // The others have exited.
      path.waiting = false;
      return true;
    }
    if (instruction.control == Control::kWarpBarrier && (awaited & ~at_warp_barriers) == 0) {
      released.push_back(path);
    }
    stuck = &path;
  }
  if (stuck != nullptr && released.empty()) {
    throw LaneFault{std::string("deadlock: '").append(program_.statements[stuck->position].mnemonic) +
                        "' waits for lanes of its warp that wait elsewhere",
                    first_lane(stuck->lanes)};
  }
  for (const Path& path : released) {
    warp.paths.erase(std::ranges::find(warp.paths, path.position, &Path::position));
  }
  for (const Path& path : released) add_path(warp, {path.position + 1, path.lanes});
  return !released.empty();
}

void Scheduler::pass_block_barrier(std::span<Warp> warps) const {
  uint32_t threads = 0;
  uint32_t votes = 0;
  for (Warp& warp : warps) {
    for (const Path& path : warp.paths) {
      const Instruction& barrier = code_[path.position];
      threads += std::popcount(path.lanes);
      if (barrier.option == kNoReduction) continue;
      votes += std::popcount(path.lanes & lanes_where(warp, barrier.last_operand()));
    }
  }
  const std::array<uint32_t, 4> results = {0, votes, votes == threads, votes > 0};  // By BarrierReduction
  for (Warp& warp : warps) {
    for (Path& path : warp.paths) {
      const Instruction& barrier = code_[path.position];
      if (barrier.option != kNoReduction) {
        fill(warp.low(barrier.operands[0]), results[barrier.option], path.lanes);
      }
      path = {path.position + 1, path.lanes};
    }
  }
}

}  // namespace emulator::ptx
