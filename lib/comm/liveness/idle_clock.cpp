#include "comm/liveness/idle_clock.hpp"

namespace peftrun {
namespace {

// Of one core. Libraries' background threads take less.
constexpr double kLeastWork = 0.05;

}  // namespace

double IdleClock::advance(const Interval& interval, double limit) {
  const Mark now{marks_.back().seconds + interval.seconds,
                 marks_.back().processor_seconds + interval.processor_seconds};
  if (interval.has_progressed) marks_.clear();
  marks_.push_back(now);
  while (now.processor_seconds - marks_.front().processor_seconds > kLeastWork * limit) marks_.pop_front();
  return now.seconds - marks_.front().seconds;
}

}  // namespace peftrun
