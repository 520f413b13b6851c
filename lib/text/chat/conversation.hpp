#pragma once

#include <cstddef>
#include <nlohmann/json.hpp>
#include <optional>
#include <vector>

#include "core/json.hpp"
#include "text/span.hpp"

namespace peftrun {

// What a message itself says of its part in the loss.
struct TurnLoss {
  std::optional<bool> is_trained;
  std::vector<Span> masked;  // Bytes of its content that are not trained, ascending and apart.
};

// The arguments of transformers' apply_chat_template, and the messages' loss flags.
struct Conversation {
  // Objects with a `role` that is a string, and no null members but as TemplateNeeds asks. `tool_calls` is a
  // list of objects.
  std::vector<OrderedJson> messages;
  OrderedJson variables = OrderedJson::object();  // Such as `tools`. They win over the template's arguments.
  std::vector<TurnLoss> losses;                   // One for each message of a training row.

  bool is_answer(size_t index) const { return messages[index].at("role") == "assistant"; }
};

}  // namespace peftrun
