#pragma once

#include <set>
#include <string>
#include <vector>

#include "data/formats/row_formats.hpp"

// Fields that no format names but that belong in the prompt: a passage to answer from, or a system prompt.
namespace peftrun {

// Our name for the field that holds the row's question; empty if it has none.
std::string prompt_field(const Row& row, const FormatSpec& format);

// What the template puts after a question and after an answer. Text that holds one has been through it.
std::vector<std::string> turn_markers(const ChatTemplate& chat);

// Whether the field is plain text that is not rendered, and that no answer starts with.
bool is_bare_prompt(const Row& row, const std::string& field, const EncodingRules& rules);

// Whether the row has a field for a system prompt that is to be read, even an empty one.
bool has_system_field(const Row& row, const EncodingRules& rules);

// Copies such fields into those that the format reads, unless the prompt has their text already. Returns the
// file's names for them.
std::set<std::string> add_context(Row& row, const FormatSpec& format, const EncodingRules& rules);

}  // namespace peftrun
