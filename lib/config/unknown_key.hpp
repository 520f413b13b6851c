#pragma once

#include <string>
#include <string_view>

#include "config/errors.hpp"

namespace peftrun::config {

// Adds an error that suggests the nearest setting, and puts in doubt those that `key` may stand for.
void report_unknown_key(std::string_view place, const std::string& key, Errors& errors);

}  // namespace peftrun::config
