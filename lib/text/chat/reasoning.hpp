#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "text/span.hpp"

// Where a message holds a model's reasoning: under a key of its own, or between tags in its text.
namespace peftrun::text {

// In the order in which transformers looks for them.
constexpr std::array<const char*, 3> kReasoningKeys{"reasoning_content", "thinking", "reasoning"};

bool is_reasoning_key(std::string_view key);

// The size of the tag, such as <think> or </think>, that the text starts with, or 0.
size_t leading_reasoning_tag(std::string_view text);

// Whether the text is two tags and white space.
bool is_empty_reasoning(std::string_view text);

// Each block with its tags and the white space after it, in order. The first may lack its opening tag, which
// a prompt held, or its closing tag, where generation was cut off. A tag that the answer only speaks of is
// text.
std::vector<Span> find_reasoning(std::string_view answer);

std::string without_reasoning(std::string_view answer);

}  // namespace peftrun::text
