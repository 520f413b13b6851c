#pragma once

#include "data/formats/chat/row_messages.hpp"
#include "data/formats/row_formats.hpp"

// The row formats that hold questions and answers. docs/chat.md lists their shapes.
namespace peftrun {

// The first of the fields that `columns` maps, else the first that the row has; empty if there is none.
std::string first_meant(const Row& row, std::initializer_list<const char*> fields);
bool is_conversation_field(const std::string& field);

// Alpaca's `history`, and then its instruction with the input.
Messages alpaca_turns(const Row& row);
// The prompt that Alpaca's models were trained with, word for word. A `system` text replaces its preamble.
std::string alpaca_prompt(const Row& row);

// `messages`, or `conversations`.
EncodedExample encode_chat(const Row& row, const EncodingRules& rules);
// `prompt` and `completion` as turns.
EncodedExample encode_exchange(const Row& row, const EncodingRules& rules);
EncodedExample encode_alpaca(const Row& row, const EncodingRules& rules);
EncodedExample encode_preference(const Row& row, const EncodingRules& rules);
// A preference pair whose texts are turns.
EncodedExample encode_chat_preference(const Row& row, const EncodingRules& rules);

}  // namespace peftrun
