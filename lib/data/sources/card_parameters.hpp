#pragma once

#include <span>
#include <string>

#include "config/yaml/yaml_tree.hpp"
#include "data/readers/read_options.hpp"

namespace peftrun {

// A subset in a card may pass parameters to the `datasets` library's loader, which the name of its first file
// chooses. Each is followed, changes no row, or is refused with an InputError.
ReadOptions read_card_parameters(std::span<const config::Node> parameters, const std::string& first_file);

}  // namespace peftrun
