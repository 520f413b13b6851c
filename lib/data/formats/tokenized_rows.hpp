#pragma once

#include "data/formats/row_formats.hpp"

namespace peftrun {

// A row of `input_ids`, with its labels, loss masks, padding and packing.
EncodedExample encode_tokens(const Row& row, const EncodingRules& rules);

}  // namespace peftrun
