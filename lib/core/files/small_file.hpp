#pragma once

#include <string>

#include "core/files/files.hpp"

namespace peftrun {

// All of a user's file that holds neither weights nor rows, such as a config or a tokenizer. Throws
// InputError, before reading, if it is too large to be one.
std::string read_small_file(const fs::path& path);

}  // namespace peftrun
