#pragma once

#include "config/dialects/keys.hpp"

// axolotl's `chat_template` types. Each gives the `format`, and the `columns` or `compose`, of a source.
namespace peftrun::config {

// `field` holds the messages unless the entry names another.
OrderedJson axolotl_chat_rows(Keys& entry, const std::string& field);

// Without a field for the prompt, that is the chosen side up to its last message.
OrderedJson axolotl_chat_pairs(Keys& entry, bool has_prompt);

// ORPO's type. It also reads `system`, a `prompt` in place of the question, and the answers' reasoning.
OrderedJson axolotl_argilla_pairs(Keys& entry);

}  // namespace peftrun::config
