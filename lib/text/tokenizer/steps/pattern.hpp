#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "text/span.hpp"
#include "text/tokenizer/definition.hpp"

namespace peftrun::text {

// Finds matches in valid UTF-8, in order and without overlap.
using Pattern = std::function<std::vector<Span>(std::string_view)>;

Pattern literal_pattern(std::string literal);
Pattern regex_pattern(std::string_view expression, const JsonFields& source);

// Each character of the class is a match of its own.
Pattern character_pattern(bool (*in_class)(char32_t));

// Reads {"String": ...} or {"Regex": ...}.
Pattern read_pattern(const JsonFields& field);

}  // namespace peftrun::text
