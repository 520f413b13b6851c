#pragma once

#include <cstdint>
#include <string>

#include "config/values/schedule.hpp"

namespace peftrun {

struct OutputConfig {
  std::string dir;
  Interval save_every;
  int64_t keep{};
  bool keep_best{};
  bool merged{};
};

}  // namespace peftrun
