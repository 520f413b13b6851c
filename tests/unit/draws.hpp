#pragma once

#include <cstdint>
#include <initializer_list>

#include "core/random.hpp"

namespace peftrun {

// The choices of one case of a property test. A seed gives the same ones on every platform.
class Draws {
 public:
  explicit Draws(uint64_t seed) : seed_(seed) {}

  uint64_t key() { return derive_key(seed_, count_++); }
  // Both ends included.
  int64_t between(int64_t least, int64_t most) {
    return least + static_cast<int64_t>(key() % (most - least + 1));
  }
  bool flag() { return between(0, 1) == 1; }

  template <typename T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[key() % choices.size()];
  }

 private:
  uint64_t seed_;
  uint64_t count_ = 0;
};

}  // namespace peftrun
