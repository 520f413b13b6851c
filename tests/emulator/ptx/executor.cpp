#include "emulator/ptx/executor.hpp"

#include <xmmintrin.h>

#include <algorithm>

namespace emulator::ptx {
namespace {

// While it lives the CPU rounds to nearest and keeps subnormals, whatever the program around it has chosen.
class DefaultFloatMode {
 public:
  DefaultFloatMode() { _mm_setcsr(_MM_MASK_MASK); }
  ~DefaultFloatMode() { _mm_setcsr(saved_); }
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;

 private:
  uint32_t saved_ = _mm_getcsr();
};

uint32_t volume(Dim3 size) { return size.x * size.y * size.z; }

Dim3 index_in(Dim3 size, uint32_t linear) {
  return {linear % size.x, linear / size.x % size.y, linear / size.x / size.y};
}

std::string to_string(Dim3 index) {
  return "(" + std::to_string(index.x) + ", " + std::to_string(index.y) + ", " + std::to_string(index.z) +
         ")";
}

void fill_xyz(Warp& warp, FixedRow first, Dim3 value) {
  fill(warp.rows[first], value.x);
  fill(warp.rows[first + 1], value.y);
  fill(warp.rows[first + 2], value.z);
}

}  // namespace

void Executor::run(const Launch& launch, Memory& memory) {
  const DefaultFloatMode float_mode;
  const size_t warps = (volume(launch.block) + kLanes - 1) / kLanes;
  thread_indices_.resize(3 * warps);
  for (uint32_t thread = 0; thread < volume(launch.block); ++thread) {
    const Dim3 index = index_in(launch.block, thread);
    Row* xyz = &thread_indices_[size_t{3} * (thread / kLanes)];
    xyz[0][thread % kLanes] = index.x;
    xyz[1][thread % kLanes] = index.y;
    xyz[2][thread % kLanes] = index.z;
  }
  if (launch.only_block) return run_block(launch, *launch.only_block, memory);
  for (uint32_t z = 0; z < launch.grid.z; ++z) {
    for (uint32_t y = 0; y < launch.grid.y; ++y) {
      for (uint32_t x = 0; x < launch.grid.x; ++x) run_block(launch, {x, y, z}, memory);
    }
  }
}

void Executor::run_block(const Launch& launch, Dim3 block, Memory& memory) {
  memory.poison_shared();
  size_t waiting = 0;
  for (uint32_t thread = 0; thread < volume(launch.block); thread += kLanes) {
    if (waiting == warps_.size()) warps_.push_back(new_warp());
    Warp& warp = warps_[waiting];
    warp.memory = &memory;
    start(warp, launch, block, thread);
    advance(warp, launch, block);
    if (warp.alive != 0) ++waiting;
  }
  const std::span<Warp> warps(warps_.data(), waiting);
  while (std::ranges::any_of(warps, [](const Warp& warp) { return warp.alive != 0; })) {
    scheduler_.pass_block_barrier(warps);
    for (Warp& warp : warps) advance(warp, launch, block);
  }
}

void Executor::advance(Warp& warp, const Launch& launch, Dim3 block) {
  try {
    scheduler_.advance(warp);
  } catch (const LaneFault& fault) {
    const Dim3 thread = index_in(launch.block, warp.first_thread + fault.lane);
    throw Fault(fault.message + ", in block " + to_string(block) + ", thread " + to_string(thread));
  }
}

void Executor::start(Warp& warp, const Launch& launch, Dim3 block, uint32_t first_thread) const {
  std::copy_n(&thread_indices_[size_t{3} * (first_thread / kLanes)], 3, &warp.rows[kThreadIndex]);
  fill_xyz(warp, kBlockIndex, block);
  fill_xyz(warp, kBlockSize, launch.block);
  fill_xyz(warp, kGridSize, launch.grid);
  poison(warp.local);
  const uint32_t threads = std::min<uint32_t>(volume(launch.block) - first_thread, kLanes);
  warp.first_thread = first_thread;
  warp.alive = kAllLanes >> (kLanes - threads);
  warp.paths.assign(1, {0, warp.alive});
}

Warp Executor::new_warp() const {
  Warp warp;
  warp.rows.resize(program_.rows + 1);  // Any operand's high row can be read.
  warp.local.resize(size_t{kLanes} * program_.local_bytes);
  for (const Constant& constant : program_.constants) {
    fill(warp.rows[constant.row], static_cast<uint32_t>(constant.value));
    fill(warp.rows[constant.row + 1], constant.value >> 32);
  }
  for (int lane = 0; lane < kLanes; ++lane) {
    const Mask own = Mask{1} << lane;
    const Mask below = own - 1;
    warp.rows[kLaneIndex][lane] = lane;
    uint32_t row = kLaneMasks;
    for (const Mask mask : {own, below, below | own, ~(below | own), ~below}) warp.rows[row++][lane] = mask;
  }
  return warp;
}

}  // namespace emulator::ptx
