#pragma once

#include <string>
#include <vector>

#include "config/dialects/keys.hpp"

namespace peftrun::config {

// LlamaFactory spells a list as "a, b".
std::vector<std::string> comma_list(const Entry& entry);

}  // namespace peftrun::config
