#pragma once

#include <string>

#include "adapter/peft/stored_adapter.hpp"

// What `peftrun inspect-adapter` prints: a summary, the update's size, who can load it, and the problems.
namespace peftrun {

std::string inspection_text(const StoredAdapter& adapter);
std::string inspection_json(const StoredAdapter& adapter);

}  // namespace peftrun
