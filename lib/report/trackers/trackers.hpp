#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "report/trackers/event_log.hpp"
#include "report/trackers/remote_run.hpp"
#include "run/output_folder.hpp"

namespace peftrun {

class Courier;

// The trackers of output.report_to, for one run, on the root rank. Only the destructor waits for MLflow or
// W&B, until PEFTRUN_TRACKER_WAIT after end(). So of several runs, end all before destroying the first.
class Trackers {
 public:
  // For the check phase. Throws InputError if a tracker is not set up. It contacts none.
  static void check(const Config& config);
  // Sends MLflow and W&B what they lack of a run that is already finished.
  static void catch_up(const RunInfo& info, const OutputFolder& output);

  // After output.begin(). Throws RunError if TensorBoard's file cannot be written.
  Trackers(const RunInfo& info, const OutputFolder& output, const History& earlier);
  Trackers(const Trackers&) = delete;
  Trackers& operator=(const Trackers&) = delete;
  // Without an end(), the run is marked as failed.
  ~Trackers();

  void add(const StepMetrics& metrics) { add(maker_.make(metrics, seconds_since_1970())); }
  void add(const EvalMetrics& metrics) { add(maker_.make(metrics, seconds_since_1970())); }
  void end(RunEnding ending);

 private:
  void add(const TrackedEntry& entry);

  EntryMaker maker_;
  std::optional<EventLog> events_;
  std::vector<std::unique_ptr<Courier>> couriers_;
};

}  // namespace peftrun
