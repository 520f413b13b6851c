#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "core/stopwatch.hpp"

namespace peftrun {

// Where some work stands.
struct Reading {
  std::string label;
  double share = 0;                  // Of the whole, from 0 to 1.
  std::vector<std::string> figures;  // The most wanted first: a narrow terminal drops the last.
  std::optional<double> seconds_left;

  // "loading  1.2 GiB of 4.0 GiB  memory 0.9 GiB  30%  12s left".
  std::string log_line() const;
  // In at most so many columns, with a bar where there is room.
  std::string live_line(int columns) const;
};

// When a log is due a line: often at first and then once a minute, so that a week leaves a readable log.
class LogPace {
 public:
  // `seconds` since the work began. A yes starts the next interval.
  bool is_due(double seconds);

 private:
  double last_ = 0;
};

// Shows the progress of long work while it lives: as a bar in a terminal, and as whole lines elsewhere. Short
// work shows nothing. One thread at a time may use it.
class Meter {
 public:
  // `first_share` was done before, and does not count towards the pace.
  explicit Meter(double first_share = 0) : first_share_(first_share) {}
  Meter(const Meter&) = delete;
  Meter& operator=(const Meter&) = delete;
  ~Meter();

  // Cheap, since `read` is called only when something is shown. The time left is filled in.
  void update(const std::function<Reading()>& read);
  // Shows it now, and leaves it in the log if that is due a line or `always_log`, in a terminal too.
  void record(Reading reading, bool always_log);

  double seconds() const { return elapsed_.seconds(); }
  // "12.5 MiB/s", for bytes done since it began.
  std::string byte_rate(int64_t bytes) const;

 private:
  Reading with_time_left(Reading reading) const;
  void draw(const Reading& reading, int columns);

  double first_share_;
  Stopwatch elapsed_;
  double last_look_ = 0;
  LogPace pace_;
  std::optional<std::string> covered_line_;  // An outer meter's, once this one has drawn over it.
};

// "memory 1.5 GiB".
std::string memory_figure(int64_t bytes);

// The most host memory that this process has held.
int64_t peak_host_memory();

}  // namespace peftrun
