#include "text/jinja/print.hpp"

#include <algorithm>
#include <cmath>

#include "text/jinja/strings.hpp"
#include "text/unicode.hpp"

namespace peftrun::jinja {
namespace {

// fmt and Python both give the shortest digits that read back, and switch to an exponent at the same sizes.
std::string float_text(double number) {
  if (std::isnan(number)) return "nan";
  std::string digits = fmt::format("{}", number);
  if (digits.find_first_not_of("-0123456789") == std::string::npos) digits += ".0";
  return digits;
}

// Between quotes, with a backslash before what Python and JSON both escape. `escape` gives any other escape.
template <typename Escape>
void print_quoted(const MarkedText& string, char quote, MarkedText& out, const Escape& escape) {
  spend(string.size());
  std::string body;
  for (size_t at = 0; at < string.size();) {
    const auto [code, size] = text::character_at(string.str(), at);
    if (code == '\\' || code == static_cast<char32_t>(quote)) {
      body += {'\\', static_cast<char>(code)};
    } else if (code == '\n' || code == '\r' || code == '\t') {
      body += code == '\n' ? "\\n" : (code == '\r' ? "\\r" : "\\t");
    } else if (const std::string escaped = escape(static_cast<uint32_t>(code)); !escaped.empty()) {
      spend(escaped.size());
      body += escaped;
    } else {
      body.append(string.str(), at, size);
    }
    at += size;
  }
  out.append({&quote, 1});
  out.append(string.respelled(std::move(body)));
  out.append({&quote, 1});
}

void print_repr(const Value& value, MarkedText& out) {
  if (value.is_undefined()) return out.append("Undefined");
  if (value.if_text() == nullptr) return print(value, out);
  const auto holds = [&](char quote) { return value.str().find(quote) != std::string::npos; };
  if (value.text().is_markup()) out.append("Markup(");
  print_quoted(value.text(), holds('\'') && !holds('"') ? '"' : '\'', out, [](uint32_t code) {
    if (is_printable(code)) return std::string();
    if (code < 0x100) return fmt::format("\\x{:02x}", code);
    return code < 0x10000 ? fmt::format("\\u{:04x}", code) : fmt::format("\\U{:08x}", code);
  });
  if (value.text().is_markup()) out.append(")");
}

void print_list(const List& list, MarkedText& out) {
  const bool is_tuple = list.kind == ListKind::kTuple;
  out.append(is_tuple ? "(" : "[");
  for (const Value& item : list.items) {
    if (&item != &list.items.front()) out.append(", ");
    print_repr(item, out);
  }
  out.append(is_tuple ? (list.items.size() == 1 ? ",)" : ")") : "]");
}

void print_dict(const Entries& entries, MarkedText& out) {
  out.append("{");
  for (const auto& entry : entries) {
    if (&entry != &entries.front()) out.append(", ");
    print_repr(entry.first, out);
    out.append(": ");
    print_repr(entry.second, out);
  }
  out.append("}");
}

class JsonWriter {
 public:
  JsonWriter(const JsonStyle& style, MarkedText& out) : style_(style), out_(out) {}

  void write(const Value& value, int level) {
    if (const MarkedText* string = value.if_text()) return write_string(*string);
    if (value.if_dict() != nullptr) return write_dict(value.entries(), level);
    const List* list = value.if_list();
    if (list == nullptr || list->kind == ListKind::kIterator) return out_.append(scalar(value));
    write_members("[", "]", list->items, level, [&](const Value& item) { write(item, level + 1); });
  }

 private:
  static std::string scalar(const Value& value) {
    if (value.is_none()) return "null";
    if (value.is_bool()) return value.is_true() ? "true" : "false";
    if (!value.is_number()) value.reject("something that JSON can hold");
    if (std::isnan(value.number())) return "NaN";
    if (std::isinf(value.number())) return value.number() > 0 ? "Infinity" : "-Infinity";
    return to_text(value).str();
  }

  void write_string(const MarkedText& string) {
    print_quoted(string, '"', out_, [&](uint32_t code) -> std::string {
      if (code == '\b' || code == '\f') return code == '\b' ? "\\b" : "\\f";
      if (code >= 0x20 && (code < 0x7F || !style_.ensure_ascii)) return "";
      if (code < 0x10000) return fmt::format("\\u{:04x}", code);
      return fmt::format("\\u{:04x}\\u{:04x}", 0xD7C0 + (code >> 10U), 0xDC00 + (code & 0x3FFU));
    });
  }

  void write_dict(Entries entries, int level) {
    if (style_.sort_keys) {
      std::ranges::stable_sort(entries, [](auto& a, auto& b) { return a.first.compare(b.first) < 0; });
    }
    write_members("{", "}", entries, level, [&](const auto& entry) {
      write_string(entry.first.if_text() != nullptr ? entry.first.text() : MarkedText(scalar(entry.first)));
      out_.append(style_.key_separator);
      write(entry.second, level + 1);
    });
  }

  template <typename Members, typename Write>
  void write_members(const char* open, const char* close, const Members& members, int level,
                     const Write& each) {
    out_.append(open);
    for (const auto& member : members) {
      if (&member != &members.front()) out_.append(style_.item_separator);
      start_line(level + 1);
      each(member);
    }
    if (!members.empty()) start_line(level);
    out_.append(close);
  }

  void start_line(int level) {
    if (!style_.indent) return;
    out_.append("\n");
    for (int i = 0; i < level; ++i) out_.append(*style_.indent);
  }

  const JsonStyle& style_;
  MarkedText& out_;
};

}  // namespace

void print(const Value& value, MarkedText& out) {
  if (const MarkedText* string = value.if_text()) return out.append(*string);
  if (value.is_undefined()) return;
  if (value.is_none()) return out.append("None");
  if (value.is_bool()) return out.append(value.is_true() ? "True" : "False");
  if (value.is_integer()) return out.append(std::to_string(value.integer()));
  if (value.is_float()) return out.append(float_text(value.number()));
  if (value.if_dict() != nullptr) return print_dict(value.entries(), out);
  // Python would print an address for the rest.
  if (value.if_list() == nullptr || value.if_list()->kind == ListKind::kIterator)
    value.reject("something that can be printed");
  print_list(*value.if_list(), out);
}

MarkedText to_text(const Value& value) {
  MarkedText out;
  print(value, out);
  return out;
}

MarkedText to_repr(const Value& value) {
  MarkedText out;
  print_repr(value, out);
  return out;
}

MarkedText to_json(const Value& value, const JsonStyle& style) {
  MarkedText out;
  JsonWriter(style, out).write(value, 0);
  return out;
}

}  // namespace peftrun::jinja
