#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace peftrun {

// The last number in the text, in a form that is the same for equal ones, however many digits they have:
// "$1,200.50" and "1.2005e3" both give "12005e-1". A comma counts only between groups of three digits.
std::optional<std::string> last_number(std::string_view text);

}  // namespace peftrun
