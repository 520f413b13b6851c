#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <string>
#include <vector>

#include "emulator/ptx/program.hpp"

namespace emulator::ptx {

constexpr int kLanes = 32;

// One bit a lane.
using Mask = uint32_t;
constexpr Mask kAllLanes = ~Mask{0};

constexpr int first_lane(Mask lanes) { return std::countr_zero(lanes); }

// A word for each lane. Above a 16-bit value, or above a predicate's bit 0, a word may hold anything.
struct alignas(64) Row : std::array<uint32_t, kLanes> {};

// What one thread did wrong. The kernel adds its name, the block and the thread.
struct LaneFault {
  std::string message;
  int lane = 0;
};

// The lanes of a warp that stand at one instruction.
struct Path {
  uint32_t position = 0;
  Mask lanes = 0;
  bool waiting = false;  // For other lanes, or for other warps
};

class Memory;

struct Warp {
  std::vector<Row> rows;
  std::vector<std::byte> local;  // [lane, bytes of a thread]
  std::vector<Path> paths;       // By position
  Memory* memory = nullptr;
  uint32_t first_thread = 0;  // In its block
  Mask alive = 0;

  Row& low(const Operand& operand) { return rows[operand.row]; }
  Row& high(const Operand& operand) { return rows[operand.row + 1]; }

  // One lane's value, at the width of the register.
  uint64_t get(const Operand& operand, int lane) {
    return low(operand)[lane] | (operand.wide ? uint64_t{high(operand)[lane]} << 32 : 0);
  }
  void set(const Operand& operand, int lane, uint64_t value) {
    low(operand)[lane] = static_cast<uint32_t>(value);
    if (operand.wide) high(operand)[lane] = value >> 32;
  }
};

// The lanes whose bit 0 is set.
inline Mask mask_of(const Row& row) {
  Mask lanes = 0;
  for (int lane = 0; lane < kLanes; ++lane) lanes |= (row[lane] & 1) << lane;
  return lanes;
}

inline Mask lanes_where(Warp& warp, const Operand& predicate) {
  const Mask lanes = mask_of(warp.low(predicate));
  return predicate.negated ? ~lanes : lanes;
}

// Copies `lanes` of `count` rows.
void merge(Row* to, const Row* from, int count, Mask lanes);

inline void assign(Row& to, const Row& from, Mask lanes) {
  if (lanes == kAllLanes) {
    to = from;
  } else {
    merge(&to, &from, 1, lanes);
  }
}

inline void fill(Row& to, uint32_t word, Mask lanes = kAllLanes) {
  if (lanes == kAllLanes) {
    for (uint32_t& each : to) each = word;
    return;
  }
  Row words;
  for (uint32_t& each : words) each = word;
  merge(&to, &words, 1, lanes);
}

template <class Visit>
void for_each_lane(Mask lanes, Visit visit) {
  for (; lanes != 0; lanes &= lanes - 1) visit(first_lane(lanes));
}

}  // namespace emulator::ptx
