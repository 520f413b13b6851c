#pragma once

#include <optional>
#include <string>

#include "core/files/files.hpp"

namespace peftrun {

// If the folder holds another tool's kind of adapter in place of PEFT's: a message that says whose, and what
// to do.
std::optional<std::string> describe_other_format(const fs::path& folder);

}  // namespace peftrun
