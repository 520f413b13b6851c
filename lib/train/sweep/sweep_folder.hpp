#pragma once

#include <map>
#include <set>

#include "report/sweep_report.hpp"

namespace peftrun {

constexpr const char* kSweepRecordFile = "sweep.json";
constexpr const char* kSweepChartFile = "sweep.svg";

// What a sweep keeps beside its trials' folders. docs/sweeps.md has the format. Only the root uses these.
struct SweepRecord {
  bool finished = false;
  std::map<std::string, std::string> divergences;  // The messages, by the trial's name.
  std::set<std::string> to_replace;                // Trials that an --overwrite has not reached yet.

  // Empty if the folder has none. Throws InputError for one that is damaged or from a later release, and for
  // a chart that no sweep wrote.
  static SweepRecord read(const fs::path& folder);
  // With the chart.
  static void write(const fs::path& folder, const SweepReport& report,
                    const std::set<std::string>& to_replace);
};

}  // namespace peftrun
