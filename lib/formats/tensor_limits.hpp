#pragma once

#include <cstddef>
#include <cstdint>

namespace peftrun {

constexpr size_t kMaxDimensions = 32;
// Of elements, with an empty dimension counted as 1. Times an element's size, it cannot overflow.
constexpr int64_t kMaxCount = int64_t{1} << 56;

}  // namespace peftrun
