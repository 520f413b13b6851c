#pragma once

#include <string>

#include "hub/revision.hpp"

namespace peftrun::hub {

// Puts one file in the snapshot of a resolved revision, unless it is there. Its bytes are checked before they
// get their name. The revision must not be offline.
void download(Revision& revision, const std::string& name);

}  // namespace peftrun::hub
