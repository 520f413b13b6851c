#pragma once

#include <cstdint>

#include "core/random.hpp"

namespace peftrun {

// Picks exactly `wanted` of `total` items as they go by, each as likely as any other: those that a shuffle
// puts at the places from `first` on. Under one key, places that do not overlap never share an item.
class Sampler {
 public:
  Sampler(int64_t wanted, int64_t total, uint64_t key, int64_t first = 0)
      : before_(first), wanted_(wanted), left_(total), key_(key) {}

  bool takes_next() const { return !falls_below(before_) && falls_below(before_ + wanted_); }

  void advance() {
    if (falls_below(before_)) {
      --before_;
    } else if (takes_next()) {
      --wanted_;
    }
    --left_;
  }

 private:
  // Whether the next item gets one of the first `places` of those that are free.
  bool falls_below(int64_t places) const {
    return uniform_draw(derive_key(key_, left_)) * static_cast<double>(left_) < static_cast<double>(places);
  }

  int64_t before_;  // Free places before the wanted ones.
  int64_t wanted_;
  int64_t left_;
  uint64_t key_;
};

}  // namespace peftrun
