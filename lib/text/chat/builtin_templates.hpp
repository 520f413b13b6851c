#pragma once

#include <map>
#include <string>

namespace peftrun::text {

// The Jinja source of each chat template that tokenizer.chat_template can name.
const std::map<std::string, std::string>& builtin_templates();

}  // namespace peftrun::text
