#include "text/tokenizer/steps/pattern.hpp"

#include <cstring>
#include <utility>

#include "text/tokenizer/steps/regex.hpp"
#include "text/unicode.hpp"

namespace peftrun::text {

Pattern literal_pattern(std::string literal) {
  return [literal = std::move(literal)](std::string_view text) {
    std::vector<Span> matches;
    // Unlike find, memmem takes linear time for any literal.
    for (size_t end = 0; end < text.size();) {
      const void* const found = ::memmem(&text[end], text.size() - end, literal.data(), literal.size());
      if (found == nullptr) break;
      end = static_cast<size_t>(static_cast<const char*>(found) - text.data()) + literal.size();
      matches.push_back({end - literal.size(), end});
    }
    return matches;
  };
}

Pattern regex_pattern(std::string_view expression, const JsonFields& source) {
  return [regex = Regex(expression, source)](std::string_view text) { return regex.find_all(text); };
}

Pattern character_pattern(bool (*in_class)(char32_t)) {
  return [in_class](std::string_view text) {
    std::vector<Span> matches;
    for (size_t position = 0; position < text.size();) {
      const auto [code, size] = character_at(text, position);
      if (in_class(code)) matches.push_back({position, position + size});
      position += size;
    }
    return matches;
  };
}

Pattern read_pattern(const JsonFields& field) {
  if (const JsonFields regex = field["Regex"]; regex.present()) return regex_pattern(regex.as_text(), regex);
  const std::string literal = field["String"].as_text();
  // The empty string matches between all characters, as the empty expression does.
  return literal.empty() ? regex_pattern("", field) : literal_pattern(literal);
}

}  // namespace peftrun::text
