#pragma once

#include <string>

#include "data/formats/row_formats.hpp"

// Rows whose answer is labelled good or bad. The other formats read all but the label.
namespace peftrun {

constexpr const char* kLabelField = "label";
constexpr const char* kKtoTagField = "kto_tag";  // LlamaFactory's name for it.

// Whether the row is a preference pair, and not one answer with a label.
bool is_meant_as_pair(const Row& row);

// Throws InputError if the row has no label, or one that could mean either.
Feedback read_feedback(const Row& row, const EncodingRules& rules);

// Whether it has a label, and that plainly says "bad". A number may be a class, and does not count.
bool is_labelled_bad(const Row& row);

}  // namespace peftrun
