#include "report/trackers/courier.hpp"

#include <algorithm>
#include <chrono>
#include <iterator>
#include <set>
#include <thread>
#include <utility>

#include "core/console/log.hpp"

namespace peftrun {
namespace {

constexpr double kSecondsBetweenBatches = 1;
constexpr double kLongestRetrySeconds = 30;
constexpr int kAttemptsAfterEnd = 3;
constexpr std::chrono::milliseconds kPauseAfterEnd{300};

bool is_news(const std::string& message) {
  static std::mutex mutex;
  static std::set<std::string> said;
  const std::scoped_lock lock(mutex);
  return said.insert(message).second;
}

}  // namespace

void warn_once(const std::string& message) {
  if (is_news(message)) log::warn("{}", message);
}

Courier::Courier(std::string tracker, std::unique_ptr<RemoteRun> run, std::vector<TrackedEntry> earlier,
                 double wait_seconds)
    : tracker_(std::move(tracker)),
      run_(std::move(run)),
      wait_seconds_(wait_seconds),
      waiting_(std::move(earlier)),
      worker_(std::async(std::launch::async, [this] { work(); })) {}

Courier::~Courier() {
  end(RunEnding::kFailed);
  // A thread that sleeps for long is taken for a hung one.
  while (worker_.wait_for(std::chrono::milliseconds(100)) != std::future_status::ready) continue;
}

void Courier::add(TrackedEntry entry) {
  const std::scoped_lock lock(mutex_);
  waiting_.push_back(std::move(entry));
}

void Courier::end(RunEnding ending) {
  const std::scoped_lock lock(mutex_);
  if (ending_) return;
  ending_ = ending;
  since_end_.restart();
  ended_.notify_one();
}

std::optional<RunEnding> Courier::take_waiting(std::vector<TrackedEntry>& entries) {
  const std::scoped_lock lock(mutex_);
  std::ranges::move(waiting_, std::back_inserter(entries));
  waiting_.clear();
  return ending_;
}

void Courier::pause(double seconds) {
  std::unique_lock lock(mutex_);
  ended_.wait_for(lock, std::chrono::duration<double>(seconds), [&] { return ending_.has_value(); });
}

bool Courier::is_overdue() {
  const std::scoped_lock lock(mutex_);
  return ending_ && since_end_.seconds() > wait_seconds_;
}

void Courier::work() {
  const RemoteRun::IsOverdue overdue = [this] { return is_overdue(); };
  std::vector<TrackedEntry> entries;
  double seconds = kSecondsBetweenBatches;
  bool has_warned = false;
  for (int attempts_after_end = 0; attempts_after_end < kAttemptsAfterEnd && !is_overdue(); pause(seconds)) {
    const std::optional<RunEnding> ending = take_waiting(entries);
    if (ending && attempts_after_end++ > 0) std::this_thread::sleep_for(kPauseAfterEnd);
    try {
      run_->send(entries, overdue);
      entries.clear();
      seconds = kSecondsBetweenBatches;
      if (ending) return run_->end(*ending, overdue);
    } catch (const std::exception& error) {
      seconds = std::min(2 * seconds, kLongestRetrySeconds);
      if (std::exchange(has_warned, true)) continue;
      warn_once(fmt::format("{}: {}; the run is not affected, and its metrics are kept to be sent later",
                            tracker_, is_overdue() ? "it has not answered in time" : error.what()));
    }
  }
  const std::string remedy =
      tracker_ + " may lack some of the metrics; the same command sends them, also once the run is finished";
  if (is_news(remedy)) log::write(has_warned ? log::Level::kInfo : log::Level::kWarning, remedy);
}

}  // namespace peftrun
