#pragma once

#include "data/formats/row_formats.hpp"
#include "text/chat/conversation.hpp"

namespace peftrun {

// One message, as a data set spells it, in the form that chat templates read: a `role`, a `content` that is
// text (or any JSON, for a tool's result), and perhaps `reasoning_content` and `tool_calls`. Other keys stay.
// Errors are InputError, in words that follow "message 2".
OrderedJson read_message(OrderedJson given, const EncodingRules& rules);

// A message carries what its flags say under a key of ours, which no template may see. This takes it out.
TurnLoss take_turn_loss(OrderedJson& message);

// ms-swift gives each of an answer's calls a turn of its own. This adds those of `next` to `answer`, unless
// that is no answer, or has other flags.
bool absorb_calls(OrderedJson& answer, const OrderedJson& next);

// Tables hold lists and objects as JSON text. Any other value stays as it is. `place` is for errors.
OrderedJson unwrapped(OrderedJson value, const std::string& place);

}  // namespace peftrun
