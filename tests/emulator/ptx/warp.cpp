#include "emulator/ptx/warp.hpp"

namespace emulator::ptx {

void merge(Row* to, const Row* from, int count, Mask lanes) {
  for (int row = 0; row < count; ++row) {
#pragma GCC ivdep
    for (int lane = 0; lane < kLanes; ++lane) {
      const uint32_t taken = 0 - (lanes >> lane & 1);
      to[row][lane] = (from[row][lane] & taken) | (to[row][lane] & ~taken);
    }
  }
}

}  // namespace emulator::ptx
