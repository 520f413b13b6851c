#pragma once

#include "hub/hub.hpp"

namespace peftrun::hub {

// Tells a folder from a hub id. Throws InputError for what is neither, and for a link that leads nowhere,
// which would otherwise pass for a hub id or for an optional file that is absent.
bool is_folder(const Location& location);

}  // namespace peftrun::hub
