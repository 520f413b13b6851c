#pragma once

#include <string_view>

#include "config/values/rows.hpp"
#include "core/json.hpp"

namespace peftrun {

enum class FieldKind {
  kEmpty,
  kMetadata,   // It describes the row, and is no part of it.
  kMedia,      // An image, a sound or a video.
  kBadAnswer,  // It says that the row is not one to imitate.
  kWeight,     // Other than 1.
  kReasoning,
  kContent,  // Whatever may be part of the example.
};

// A table's cell, as the list that it spells; null if it spells none.
Json list_in(const Json& value);

bool names_an_answer(std::string_view name);

// What a field is that the row's format does not read, by the words of its name and the shape of its value.
FieldKind classify_field(std::string_view name, const Json& value, RowFormat format);

}  // namespace peftrun
