#pragma once

#include <filesystem>
#include <functional>
#include <set>
#include <string>
#include <vector>

#include "hub/hub.hpp"

// Which of a repository's files each kind of content needs.
namespace peftrun::hub {

struct Manifest {
  std::vector<std::string> required;
  std::vector<std::string> optional;
  bool sharded = false;  // `required` ends with an index, and the files that it names are required too.
};

// `present` tells whether a file is to be had. As in transformers, safetensors win over torch files, and
// then a single weight file over an index.
Manifest manifest_of(Content content, const std::function<bool(const std::string&)>& present);

// Those of a repository's `files` that are fetched only where a listing shows them: a tokenizer's
// additional_chat_templates/, and the file in which ModelOpt says how it quantized a model.
std::vector<std::string> listed_extras(Content content, const std::set<std::string>& files);

// The distinct files that an index names, in order. Throws InputError.
std::vector<std::string> shards_named_by(const std::filesystem::path& index);

// What it means that a repository with `files` lacks the required file `missing`, and the remedy.
std::string explain_missing(const std::string& missing, const std::set<std::string>& files);

}  // namespace peftrun::hub
