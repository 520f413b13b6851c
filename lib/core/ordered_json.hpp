#pragma once

#include <string_view>

#include "core/json.hpp"

namespace peftrun {

// Parses again, keeping the keys' order, the `text` from which parse_json() made `value`. That takes time by
// the square of an object's keys, so it throws InputError, naming `source`, for an object with too many.
OrderedJson in_written_order(const Json& value, std::string_view text, std::string_view source);

}  // namespace peftrun
