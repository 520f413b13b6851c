#pragma once

#include <string>
#include <vector>

#include "model/model_spec.hpp"

namespace peftrun {

// Whether a path or a tensor's name lies in one of ModelNames::other_parts or ModelSpec::unused_paths.
bool is_in_other_part(const ModelSpec& spec, const std::string& path);

// A module's path as transformers saves it.
std::string saved_path(const ModelSpec& spec, const std::string& path);
// Every spelling that a checkpoint may have for it.
std::vector<std::string> stored_paths(const ModelSpec& spec, const std::string& path);

}  // namespace peftrun
