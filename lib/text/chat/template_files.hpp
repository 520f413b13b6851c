#pragma once

#include <map>
#include <optional>
#include <string>

#include "text/tokenizer/tokenizer.hpp"

namespace peftrun {

constexpr const char* kNamedTemplatesFolder = "additional_chat_templates";

struct TemplateSource {
  std::string origin;  // For messages: a file's path, or a setting.
  std::string text;
};

// By name. `default` serves all rows, except that `tool_use`, if there is one, serves those with tools.
using TemplateSources = std::map<std::string, TemplateSource>;

// Whether the folder, whose tokenizer files are `files`, has any template. Throws InputError.
bool has_chat_template(const fs::path& folder, const TokenizerFileSet& files);

// The templates that `choice`, the value of tokenizer.chat_template, stands for; unset, those of the
// tokenizer in `folder`. `files` are that tokenizer's, and are changed to hold the chosen templates and no
// other. With an empty `folder`, only their settings count. `setting` starts a message about the choice.
// Throws InputError.
TemplateSources choose_templates(const std::optional<std::string>& choice, const std::string& setting,
                                 const fs::path& folder, TokenizerFileSet& files);

}  // namespace peftrun
