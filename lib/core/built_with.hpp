#pragma once

#include <string_view>

namespace peftrun {

// The compiler and the libraries that the build found: "GNU 14.4.0, fmt 12.1.0, ...".
std::string_view built_with();

}  // namespace peftrun
