#include "comm/liveness/monitor.hpp"

#include <fmt/format.h>
#include <pthread.h>

#include <algorithm>

#include "comm/liveness/idle_clock.hpp"
#include "core/stopwatch.hpp"
#include "core/units.hpp"

namespace peftrun {
namespace {

// Of the timeout. The rest is for ending the job.
constexpr double kPatience = 0.8;
// Of the timeout: too short to end a job, but worth naming once it has failed.
constexpr double kSuspicion = 0.25;

double seconds_on(clockid_t clock) {
  timespec time{};
  ::clock_gettime(clock, &time);
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) / 1e9;
}

}  // namespace

std::optional<std::string> diagnose_hang(std::span<const RankStatus> ranks, double limit) {
  const auto is_silent = [&](const RankStatus& rank) {
    return !rank.pulse.is_leaving && rank.silent_seconds > limit;
  };
  const auto is_idle = [&](const RankStatus& rank) { return rank.pulse.idle_seconds > limit; };
  const auto is_stuck = [&](const RankStatus& rank) { return is_idle(rank) && !rank.pulse.is_waiting; };
  if (const auto silent = std::ranges::find_if(ranks, is_silent); silent != ranks.end()) {
    return fmt::format(
        "{}: {} has not answered for {}, so it is dead, stopped or cut off; look at that host, or raise "
        "distributed.timeout",
        silent->pulse.place.data(), silent->name, format_duration(limit));
  }
  if (const auto stuck = std::ranges::find_if(ranks, is_stuck); stuck != ranks.end()) {
    return fmt::format(
        "{}: {} has done no work for {}, as when a disk or a driver hangs; look at that host, or raise "
        "distributed.timeout",
        stuck->pulse.place.data(), stuck->name, format_duration(limit));
  }
  if (!std::ranges::all_of(ranks, is_idle)) return std::nullopt;
  return fmt::format(
      "{}: all ranks have waited for each other for {}; check the network, or raise distributed.timeout",
      ranks.front().pulse.place.data(), format_duration(limit));
}

Monitor::Monitor(MpiThread* mpi, int rank, const std::vector<std::string>& hosts, double timeout_seconds,
                 Fail fail)
    : mpi_(mpi), rank_(rank), fail_(std::move(fail)), timeout_seconds_(timeout_seconds) {
  ::pthread_getcpuclockid(::pthread_self(), &main_clock_);
  for (size_t other = 0; other < (rank == 0 ? hosts.size() : 1); ++other)
    ranks_.push_back(
        {.name = fmt::format("rank {} ({})", other, hosts[other]), .pulse = {.place = {"start"}}});
  if (mpi != nullptr) heartbeats_.emplace(*mpi, rank, static_cast<int>(hosts.size()));
  thread_ = std::jthread([this](const std::stop_token& stop) { patrol(stop); });
}

void Monitor::expect_progress(double timeout_seconds) {
  const std::scoped_lock lock(mutex_);
  timeout_seconds_ = timeout_seconds;
  expects_progress_ = true;
  changed_.notify_one();
}

double Monitor::timeout_seconds() const {
  const std::scoped_lock lock(mutex_);
  return timeout_seconds_;
}

std::optional<std::string> Monitor::suspicion() const {
  const std::scoped_lock lock(mutex_);
  return diagnose_hang(ranks_, kSuspicion * timeout_seconds_);
}

std::string Monitor::place() const {
  const std::scoped_lock lock(mutex_);
  return place_;
}

void Monitor::set_place(const std::string& place) {
  const std::scoped_lock lock(mutex_);
  place_ = place;
}

Monitor::Activity Monitor::sample() const {
  Activity activity{seconds_on(main_clock_),
                    seconds_on(CLOCK_PROCESS_CPUTIME_ID) - seconds_on(CLOCK_THREAD_CPUTIME_ID)};
  if (mpi_ == nullptr) return activity;
  activity.worker_seconds -= seconds_on(mpi_->processor_clock());
  activity.waits = mpi_->waits();
  return activity;
}

void Monitor::patrol(const std::stop_token& stop) {
  IdleClock idle;
  Activity before = sample();
  std::unique_lock lock(mutex_);
  while (true) {
    const double timeout = timeout_seconds_;
    const double interval = std::clamp(timeout / 40, 0.01, 1.0);
    const Stopwatch stopwatch;
    changed_.wait_for(lock, stop, std::chrono::duration<double>(interval),
                      [&] { return timeout_seconds_ != timeout; });
    if (stop.stop_requested()) return;
    // Time in which this process itself stood still, as in a suspended job, is held against no one.
    const double passed = std::min(stopwatch.seconds(), 2 * interval);

    const Activity now = sample();
    const bool is_waiting = now.waits.is_waiting;
    const bool has_run = now.main_seconds > before.main_seconds && !is_waiting;
    const IdleClock::Interval latest{
        .seconds = passed,
        .processor_seconds = is_waiting ? 0 : now.worker_seconds - before.worker_seconds,
        .has_progressed = has_run || now.waits.ended > before.waits.ended || !expects_progress_};
    before = now;
    const double limit = kPatience * timeout_seconds_;
    Pulse mine{.idle_seconds = idle.advance(latest, limit), .is_waiting = is_waiting};
    place_.copy(mine.place.data(), mine.place.size() - 1);

    for (RankStatus& other : ranks_)
      other.silent_seconds = timeout_seconds_ == timeout ? other.silent_seconds + passed : 0;
    std::map<int, Pulse> pulses = heartbeats_ ? heartbeats_->beat(mine) : std::map<int, Pulse>();
    if (rank_ == 0) pulses[0] = mine;
    for (const auto& [rank, pulse] : pulses) {
      ranks_.at(rank).pulse = pulse;
      ranks_.at(rank).silent_seconds = 0;
    }
    if (rank_ != 0) ranks_.front().pulse.idle_seconds = 0;  // While the root answers, it is the judge.
    if (const std::optional<std::string> hang = diagnose_hang(ranks_, limit)) {
      const double seconds_left = (1 - kPatience) * timeout_seconds_ - interval;
      lock.unlock();
      return fail_(*hang, seconds_left);
    }
  }
}

}  // namespace peftrun
