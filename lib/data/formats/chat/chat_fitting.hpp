#pragma once

#include "data/formats/row_formats.hpp"
#include "text/chat/conversation.hpp"

namespace peftrun {

// The changes that a conversation needs as a whole, or for its template: data.reasoning, no second BOS or
// end-of-turn token, ids for tool calls, and the template's spelling of tools and of absent content.
void fit_conversation(Conversation& conversation, const EncodingRules& rules);

// {"type": "function", "function": tool}, of a tool that is a bare function.
OrderedJson wrapped_tool(OrderedJson tool);

}  // namespace peftrun
