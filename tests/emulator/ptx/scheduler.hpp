#pragma once

#include <span>

#include "emulator/ptx/instruction.hpp"

namespace emulator::ptx {

// Runs a program's warps. An instruction is decoded when a warp first reaches it: most of a kernel never
// runs.
class Scheduler {
 public:
  explicit Scheduler(const Program& program) : program_(program), code_(program.statements.size()) {}

  // Until each of its lanes has exited or waits at a barrier of the block. Throws LaneFault.
  void advance(Warp& warp);
  // Lets the warps of a block, all of them advanced, go on from their barrier.
  void pass_block_barrier(std::span<Warp> warps) const;

 private:
  void follow(Warp& warp, Path path, uint32_t next_path);
  void decode_at(uint32_t position, Mask lanes);
  bool wake_waiting_lanes(Warp& warp) const;

  const Program& program_;
  std::vector<Instruction> code_;
};

}  // namespace emulator::ptx
