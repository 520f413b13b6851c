#pragma once

#include <string>

#include "data/sources/source.hpp"

namespace peftrun {

// A SHA-256 of all that the source's TokenRecords depend on. It reads the files, whose paths play no part.
std::string cache_key(const Source& source);

}  // namespace peftrun
