#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "text/chat/conversation.hpp"

// The ways in which trainers mark a turn, or a stretch of it, as trained or not. Errors are InputError, in
// words that follow "message 2".
namespace peftrun {

bool is_flag_key(std::string_view key);

// What the flags of a message or of a part say, if it has any.
std::optional<bool> read_flag(const OrderedJson& object);

// Bytes of a message's content, with the flag of the part that they came from.
struct FlaggedText {
  Span span;
  std::optional<bool> is_trained;
};

// From the message's flags, axolotl's details for its characters, and its parts' flags.
TurnLoss read_turn_loss(const OrderedJson& message, const std::vector<FlaggedText>& parts);

}  // namespace peftrun
