#include "report/trackers/event_log.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include "report/trackers/answers.hpp"
#include "report/trackers/event_format.hpp"

namespace peftrun {
namespace {

std::string events_of(const TrackedEntry& entry) {
  std::string bytes = scalar_event(entry.time, entry.step, entry.scalars);
  if (!entry.samples.empty())
    bytes += text_event(entry.time, entry.step, entry.is_evaluation ? "eval/answers" : "train/answers",
                        answers_markdown(entry.samples));
  return bytes;
}

}  // namespace

// TensorBoard keeps its place in a file that it has seen, and goes on to those whose names sort after it.
std::string EventLog::new_name() {
  return fmt::format("events.out.tfevents.{:.6f}.peftrun", seconds_since_1970());
}

EventLog::EventLog(fs::path path, std::span<const TrackedEntry> earlier) : path_(std::move(path)) {
  fs::create_directories(path_.parent_path());
  file_ = Descriptor(::open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (file_.get() < 0) fail_to_write(path_);
  std::string bytes = event_file_start(earlier.empty() ? seconds_since_1970() : earlier.front().time);
  for (const TrackedEntry& entry : earlier) bytes += events_of(entry);
  write_all(file_, bytes, path_);
}

void EventLog::add(const TrackedEntry& entry) { write_all(file_, events_of(entry), path_); }

}  // namespace peftrun
