#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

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
  std::optional<Interval> log_every;
  std::vector<std::string> report_to;
  std::optional<std::string> project;
  std::optional<std::string> run_name;

  bool saves_best() const { return keep_best || final_step == FinalStep::kBest; }
};

}  // namespace peftrun
