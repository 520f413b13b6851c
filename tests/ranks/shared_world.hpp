#pragma once

#include "comm/world.hpp"
#include "core/console/log.hpp"

namespace peftrun {

constexpr double kTimeout = 120;

// MPI starts once in a process.
inline World& world() {
  static World instance;
  log::set_speaking(false);
  return instance;
}

}  // namespace peftrun
