#pragma once

#include "run/push/pushed_files.hpp"

namespace peftrun {

// Warns of the paths on this machine that the files spell out, and of a base that others cannot fetch.
void warn_of_local_paths(const fs::path& folder, const PushedFiles& files);

}  // namespace peftrun
