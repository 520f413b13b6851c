#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "data/formats/row_formats.hpp"
#include "text/chat/conversation.hpp"

// Messages as data sets spell them, brought into the one form that chat templates read.
namespace peftrun {

using Messages = std::vector<OrderedJson>;

OrderedJson make_message(const char* role, const std::string& content);

// The field's value, or the list or object that it holds as JSON text.
OrderedJson read_json(const Row& row, const std::string& field);

// The field holds a list of messages or a single one, in OpenAI's form or ShareGPT's, perhaps as JSON text.
Messages read_messages(const Row& row, const std::string& field, const EncodingRules& rules);

// Whether the field holds messages, and not the text of a prompt or an answer.
bool holds_messages(const Row& row, const std::string& field);

// The row's `tools`, with OpenAI's older `functions`; null if it has none.
OrderedJson read_tools(const Row& row, const EncodingRules& rules);

// Adds what the row's other fields say: `system`, the tools, `documents` and `chat_template_kwargs`. The
// result is fitted to the template.
Conversation make_conversation(const Row& row, const EncodingRules& rules, Messages messages);

// Whether the message's content holds the text, but for white space at its ends.
bool holds_text(const OrderedJson& message, std::string_view text);

// Unlike empty(), which is false for every string.
bool is_empty_text(const OrderedJson& value);

}  // namespace peftrun
