#pragma once

#include <string>

#include "hub/hub.hpp"

namespace peftrun {

// The revision to ask for, to get a commit that a run or an adapter recorded. That is the location's own
// branch while it still points there, since some mirrors serve branches alone.
std::string revision_for(const std::string& commit, const Location& location, Hub& hub);

}  // namespace peftrun
