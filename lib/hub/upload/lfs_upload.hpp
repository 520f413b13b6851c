#pragma once

#include <string>

#include "hub/upload/hub_api.hpp"
#include "hub/upload/local_file.hpp"

namespace peftrun::hub {

// Puts a large file into the repository's storage, unless it is there, by Git LFS's batch API with the hub's
// `multipart` transfer. huggingface_hub does the same where hf_xet is missing. Only a commit makes the file
// appear.
void upload_large_file(HubApi& api, const std::string& repo, LocalFile& file);

}  // namespace peftrun::hub
