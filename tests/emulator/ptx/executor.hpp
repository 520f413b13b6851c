#pragma once

#include "emulator/ptx/memory.hpp"
#include "emulator/ptx/scheduler.hpp"

namespace emulator::ptx {

// Runs a program's grid: one block after another, and in a block each warp as far as its next barrier.
class Executor {
 public:
  explicit Executor(Program program) : program_(std::move(program)), scheduler_(program_) {}
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;

  const Program& program() const { return program_; }
  // A Fault names the block and the thread.
  void run(const Launch& launch, Memory& memory);

 private:
  void run_block(const Launch& launch, Dim3 block, Memory& memory);
  void advance(Warp& warp, const Launch& launch, Dim3 block);
  void start(Warp& warp, const Launch& launch, Dim3 block, uint32_t first_thread) const;
  Warp new_warp() const;

  Program program_;
  Scheduler scheduler_;
  // Kept between launches, with their constants. A warp that ends without a barrier passes its registers on
  // to the next, so many kernels need one.
  std::vector<Warp> warps_;
  std::vector<Row> thread_indices_;  // [warp of the block, xyz]
};

}  // namespace emulator::ptx
