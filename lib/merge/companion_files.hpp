#pragma once

#include <map>
#include <optional>
#include <string>

#include "core/files/files.hpp"
#include "model/model_spec.hpp"

namespace peftrun {

bool has_tokenizer(const fs::path& folder);

// A merged model's files other than its weights, by name: the tokenizer's, from both folders, and the base's
// config and generation config with the merged model's shape, type and end tokens.
std::map<std::string, std::string> companion_files(const fs::path& base_folder,
                                                   const fs::path& adapter_folder, const ModelSpec& merged,
                                                   std::optional<at::ScalarType> dtype);

}  // namespace peftrun
