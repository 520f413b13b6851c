#pragma once

#include <span>
#include <string>

#include "config/config.hpp"

namespace peftrun {

// The defaults with each KEY=VALUE applied, for a command that takes no config file. No setting is required.
// Throws InputError.
Config config_from_overrides(std::span<const std::string> overrides);

}  // namespace peftrun
