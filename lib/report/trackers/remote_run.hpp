#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>

#include "config/config.hpp"
#include "core/json.hpp"
#include "report/trackers/entry.hpp"

namespace peftrun {

enum class RunEnding { kFinished, kStopped, kFailed };

// What a tracker is told of a run.
struct RunDescription {
  std::string id;  // The same in every launch of the run.
  std::string folder;
  std::optional<std::string> project;
  std::optional<std::string> given_name;
  std::string settings;  // A JSON object, by dotted key.

  RunDescription(const Config& config, std::string tracking_id);

  // "job" for outputs/job and for its trials, unless the config or `other_name` gives another.
  std::string job_name(const std::optional<std::string>& other_name = std::nullopt) const;
  // "job", or "job/trial-3".
  std::string name(const std::optional<std::string>& other_name = std::nullopt) const;
  bool is_trial() const;
};

// A run in a tracker that may be slow or down. One thread calls it, which is not the one that trains. A call
// that fails throws, with no secret in the message, and may be repeated.
class RemoteRun {
 public:
  using IsOverdue = std::function<bool()>;  // A call gives up within about a second of a yes.

  virtual ~RemoteRun() = default;

  // Each launch sends the run's whole history, in order. What the tracker already has is left out.
  virtual void send(std::span<const TrackedEntry> entries, const IsOverdue& is_overdue) = 0;
  virtual void end(RunEnding ending, const IsOverdue& is_overdue) = 0;
};

// On one line. Generated text may end inside a character, which is replaced.
std::string tracker_json(const Json& value);

}  // namespace peftrun
