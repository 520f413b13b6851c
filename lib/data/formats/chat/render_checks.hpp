#pragma once

#include <string_view>
#include <vector>

#include "data/formats/row_formats.hpp"

namespace peftrun {

struct Conversation;
struct RenderedChat;

// Refuses a conversation of which the render lacks a part, and names the setting that accepts the loss.
// Returns what is doubtful all the same, as EncodedExample::caution. `is_trained` is by message.
std::string_view check_render(const Row& row, const EncodingRules& rules, const Conversation& conversation,
                              const RenderedChat& rendered, const std::vector<bool>& is_trained);

}  // namespace peftrun
