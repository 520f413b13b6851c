#pragma once

#include <cstdint>
#include <string>

#include "config/values/schedule.hpp"

namespace peftrun {

enum class FinalStep { kLast, kBest };

struct OutputConfig {
  std::string dir;
  Interval save_every;
  int64_t keep{};
  bool keep_best{};
  FinalStep final_step{};
  bool merged{};

  bool saves_best() const { return keep_best || final_step == FinalStep::kBest; }
};

}  // namespace peftrun
