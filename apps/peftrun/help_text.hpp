#pragma once

#include <string>
#include <string_view>

namespace peftrun {

// What ends a command's help; with an empty name, the program's own.
std::string examples_of(std::string_view command);

// This release on the first line, then its libraries.
std::string version_text();

}  // namespace peftrun
