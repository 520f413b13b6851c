#pragma once

#include <span>

#include "core/files/files.hpp"
#include "report/trackers/entry.hpp"

namespace peftrun {

// A run's metrics for TensorBoard.
class EventLog {
 public:
  static std::string new_name();

  // The new file starts with the `earlier` entries. Throws RunError.
  EventLog(fs::path path, std::span<const TrackedEntry> earlier);

  void add(const TrackedEntry& entry);

 private:
  fs::path path_;
  Descriptor file_;
};

}  // namespace peftrun
