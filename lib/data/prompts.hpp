#pragma once

#include <optional>
#include <string>
#include <vector>

#include "data/formats/row_formats.hpp"

// What generation starts from. It is tokenized as the same text is in a training row. Errors are InputError.
namespace peftrun {

struct Prompt {
  std::string place;  // For messages: "--prompt" or "prompts.txt:7".
  std::vector<int32_t> ids;
  bool is_chat = false;  // The model is to answer it, not to go on with its text.
};

struct PromptRules {
  EncodingRules encoding;  // Without a chat template, a text stands as it is.
  std::optional<std::string> system;
  bool keeps_text = false;           // Only conversations take the template.
  bool text_is_instruction = false;  // A text that takes no template goes behind Alpaca's preamble.
};

Prompt encode_prompt(const std::string& text, const std::string& place, const PromptRules& rules);

// A prompt for each line of a text file, or each row of a data file. A row's own last answer is left out.
std::vector<Prompt> read_prompts(const std::string& path, const Columns& columns, const PromptRules& rules);

}  // namespace peftrun
