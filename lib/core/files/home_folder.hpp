#pragma once

#include <string>

// Files that users share must not give away their account's name, so they spell the home folder as ~.
namespace peftrun {

// "/home/me/rows.jsonl" becomes "~/rows.jsonl"; any other text stays as it is.
std::string abbreviate_home(const std::string& path);

std::string expand_home(const std::string& path);

// The content of a model's or a tokenizer's file. transformers notes in a config which files it read.
std::string abbreviate_home_in_config(const std::string& name, std::string text);

}  // namespace peftrun
