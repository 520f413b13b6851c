#pragma once

#include <map>
#include <string>

namespace peftrun {

// Of peftrun and of the libraries that compute and communicate, by name.
std::map<std::string, std::string> library_versions();

}  // namespace peftrun
