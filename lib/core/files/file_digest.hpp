#pragma once

#include <string>

#include "core/files/files.hpp"

namespace peftrun {

// The SHA-256 of a file of any size, as sha256sum prints it.
std::string file_digest(const fs::path& path);

}  // namespace peftrun
