#pragma once

#include <cstddef>

#include "core/error.hpp"

namespace peftrun::text {

// Each step of a tokenizer can multiply a text's length, so a few lines of tokenizer.json could fill any
// memory. NFKC makes at most 11 bytes of one.
inline void check_growth(size_t bytes_before, size_t bytes_now) {
  constexpr size_t kMaxGrowth = 32;
  constexpr size_t kAlwaysAllowedBytes = 4096;
  if (bytes_now <= kMaxGrowth * bytes_before + kAlwaysAllowedBytes) return;
  throw InputError("the steps in tokenizer.json make a text more than {} times as long; correct that file",
                   kMaxGrowth);
}

}  // namespace peftrun::text
