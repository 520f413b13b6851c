#pragma once

#include <filesystem>

#include "config/yaml/yaml_tree.hpp"

namespace peftrun::config {

// Throws InputError if the file is recognisably that of a tool whose keys are not translated, such as
// torchtune. The message names the tool and the way on. `root` is the file's top map.
void refuse_other_tools(const Node& root, const std::filesystem::path& file);

}  // namespace peftrun::config
