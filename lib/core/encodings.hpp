#pragma once

#include <string>
#include <string_view>

namespace peftrun {

std::string to_base64(std::string_view bytes);

// What Git calls a file with this content, in a repository that uses SHA-1.
std::string git_blob_id(std::string_view content);

}  // namespace peftrun
