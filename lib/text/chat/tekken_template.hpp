#pragma once

#include <optional>
#include <string>

namespace peftrun::text {

// What a tekken.json says of its model's chats.
struct TekkenFormat {
  std::string version;  // Such as "v7".
  bool has_think_tokens = false;
  std::string effort;  // The default of reasoning_effort; empty if the model has no such setting.
};

// A chat template that gives the prompts which mistral-common builds in code. None for an unknown version.
std::optional<std::string> tekken_template(const TekkenFormat& format);

}  // namespace peftrun::text
