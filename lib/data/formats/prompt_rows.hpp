#pragma once

#include "data/formats/row_formats.hpp"

// Rows as prompts for the model to answer. An example is the prompt's tokens, with no label. A row's own last
// answer is left out, and serves as the right one.
namespace peftrun {

// `wanted` says whether a text goes through the chat template.
const FormatSpec& prompt_format(RowFormat wanted);

// Empty if the row has none.
std::string field_to_answer(const Row& row);

}  // namespace peftrun
