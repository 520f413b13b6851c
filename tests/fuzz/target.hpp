#pragma once

#include <string>
#include <string_view>

#include "core/files/files.hpp"

namespace peftrun {

// Each target defines it. InputError is a refusal; any other exception, such as that of ensure(), is a
// finding.
void fuzz(std::string_view input);

// Writes a file in the process's own scratch folder, and returns its path.
fs::path as_file(const std::string& name, std::string_view content);

}  // namespace peftrun
