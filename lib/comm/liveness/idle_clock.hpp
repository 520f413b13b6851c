#pragma once

#include <deque>

namespace peftrun {

// How long a rank has been idle: the longest time up to now without progress, in which its threads also used
// next to no processor time. That use is summed over the whole stretch, since a library's background thread
// may be busy for a moment at any time, and must not hide a hang.
class IdleClock {
 public:
  struct Interval {
    double seconds = 0;
    double processor_seconds = 0;
    bool has_progressed = false;
  };

  // Returns the idle seconds after `interval`. Threads that work keep them below `limit`.
  double advance(const Interval& interval, double limit);

 private:
  struct Mark {
    double seconds = 0;
    double processor_seconds = 0;
  };

  std::deque<Mark> marks_{Mark()};  // Running totals, from the start of the idle stretch to now.
};

}  // namespace peftrun
