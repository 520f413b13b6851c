#pragma once

#include <set>
#include <span>
#include <vector>

#include "comm/world.hpp"

namespace peftrun {

using Core = std::vector<int>;  // A physical core's logical processors.
using Cores = std::set<Core>;

struct CoreShare {
  Cores cores;
  int threads = 1;
};

// The share of the host's rank number `index`. `bound` is where the launcher put each of the host's ranks,
// and `available` is where the launcher itself may run. Ranks that are each bound to one core while others
// idle, as mpirun does by default with one or two ranks, divide the available cores among them. Any other
// binding stays, and ranks that share cores share out the threads.
CoreShare share_cores(std::span<const Cores> bound, const Cores& available, int index);

// Applies this rank's share to the process and to LibTorch, within the control group's processor quota, and
// returns the number of threads. OMP_NUM_THREADS overrides that number. All ranks must call it.
int claim_cores(World& world);

}  // namespace peftrun
