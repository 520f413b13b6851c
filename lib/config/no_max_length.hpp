#pragma once

#include <cstdint>
#include <limits>

namespace peftrun {

// What data.max_length holds for `none`. No row is longer.
constexpr int64_t kNoMaxLength = std::numeric_limits<int32_t>::max();

}  // namespace peftrun
