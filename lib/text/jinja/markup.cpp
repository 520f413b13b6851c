#include "text/jinja/markup.hpp"

#include <array>

#include "text/jinja/print.hpp"

namespace peftrun::jinja {

MarkedText escaped(const MarkedText& text) {
  constexpr std::string_view kSpecial = "&<>'\"";
  constexpr std::array kEntities{"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
  if (text.is_markup()) return text;
  const std::string& bytes = text.str();
  spend(bytes.size() / 4);
  MarkedText result;
  size_t copied = 0;
  for (size_t at = 0; (at = bytes.find_first_of(kSpecial, copied)) != std::string::npos; copied = at + 1) {
    result.append(text.part(copied, at));
    result.append(text.part(at, at + 1).respelled(kEntities[kSpecial.find(bytes[at])]));
  }
  result.append(text.part(copied, text.size()));
  return std::move(result).as_markup(true);
}

MarkedText escaped_for(const MarkedText& host, const MarkedText& text) {
  return host.is_markup() ? escaped(text) : text;
}

MarkedText soft_text(const Value& value) {
  return value.if_text() != nullptr ? value.text() : to_text(value);
}

MarkedText added(const MarkedText& left, const MarkedText& right) {
  MarkedText sum = escaped_for(right, left);
  if (sum.is_markup()) {
    sum.append(escaped(right));
  } else {
    sum.append(right);
  }
  return sum;
}

MarkedText joined(const MarkedText& separator, const Values& parts) {
  MarkedText result;
  for (const Value& part : parts) {
    if (&part != &parts.front()) result.append(separator);
    result.append(separator.is_markup() ? escaped(soft_text(part)) : part.text());
  }
  return std::move(result).as_markup(separator.is_markup());
}

}  // namespace peftrun::jinja
