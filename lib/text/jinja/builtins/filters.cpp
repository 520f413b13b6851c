// The filters on text and numbers.
#include <algorithm>
#include <charconv>
#include <cmath>

#include "text/jinja/builtins/builtins.hpp"
#include "text/jinja/markup.hpp"
#include "text/jinja/operators.hpp"
#include "text/jinja/print.hpp"
#include "text/jinja/strings.hpp"
#include "text/unicode.hpp"

namespace peftrun::jinja {
namespace {

// An indent is given as text, or as a number of spaces.
Value as_indent(const Value& width) {
  return width.if_text() != nullptr ? width : apply(Operator::kMultiply, " ", width);
}

// transformers' own, which is json.dumps: Jinja's would escape HTML and sort the keys.
Value tojson(const Call& call) {
  const auto [ascii, indent, separators, sorted] =
      call.bind({{"ensure_ascii", false}, {"indent", None()}, {"separators", None()}, {"sort_keys", false}});
  JsonStyle style{.ensure_ascii = ascii.is_true(), .sort_keys = sorted.is_true()};
  if (!indent.is_none()) {
    style.indent = as_indent(indent).str();
    style.item_separator = ",";
  }
  if (!separators.is_none()) {
    if (separators.length() != 2) separators.reject("a pair of separators");
    style.item_separator = get_item(separators, 0).str();
    style.key_separator = get_item(separators, 1).str();
  }
  spend(call.self.weight());
  return to_json(call.self, style);
}

Value or_default(const Call& call) {
  const auto [fallback, when_false] = call.bind({{"default_value", ""}, {"boolean", false}});
  return call.self.is_undefined() || (when_false.is_true() && !call.self.is_true()) ? fallback : call.self;
}

Value as_string(const Call& call) {
  return call.alone().if_text() != nullptr ? call.self : Value(to_text(call.self));
}

Value trim(const Call& call) {
  return find_string_method("strip")({call.context, soft_text(call.self), call.positional, call.named});
}

template <Case kCase>
Value in_case(const Call& call) {
  return recase(kCase == Case::kTitleFilter ? to_text(call.alone()) : soft_text(call.alone()), kCase);
}

Value replace_in(const Call& call) {
  const auto [old, with, most] = call.bind({{"old"}, {"new"}, {"count", None()}});
  return replace(to_text(call.self), to_text(old).str(), to_text(with), most.is_none() ? -1 : most.integer());
}

Value escape(const Call& call) { return escaped(soft_text(call.alone())); }

// In Jinja's own steps, which decide what is escaped if the text or the margin is Markup.
Value indent(const Call& call) {
  const auto [width, first, blank] = call.bind({{"width", 4}, {"first", false}, {"blank", false}});
  const bool is_markup = call.self.text().is_markup();
  const MarkedText newline = MarkedText("\n").as_markup(is_markup);
  const MarkedText margin = is_markup ? to_text(as_indent(width)).as_markup(true) : as_indent(width).text();
  const std::vector<MarkedText> lines = split_lines(added(call.self.text(), newline), false);
  MarkedText result = lines.front();
  if (blank.is_true()) {
    result = joined(added(newline, margin), {lines.begin(), lines.end()});
  } else if (lines.size() > 1) {
    Values rest;
    for (size_t i = 1; i < lines.size(); ++i)
      rest.emplace_back(lines[i].size() > 0 ? added(margin, lines[i]) : lines[i]);
    result = added(result, added(newline, joined(newline, rest)));
  }
  return first.is_true() ? added(margin, result) : result;
}

Value truncate(const Call& call) {
  const auto [length, cuts_words, end, leeway] =
      call.bind({{"length", 255}, {"killwords", false}, {"end", "..."}, {"leeway", 5}});
  if (length.integer() < end.length()) throw Fault("the length is less than that of the ending");
  if (call.self.length() <= apply(Operator::kAdd, length, leeway).integer()) return call.self;
  MarkedText kept = get_slice(call.self, None(), length.integer() - end.length(), None()).text();
  if (!cuts_words.is_true()) kept = split(kept, " ", 1, Side::kRight).front();
  return added(kept, end.text());
}

Value format(const Call& call) {
  const Value values =
      call.named.empty() ? Value::list(call.positional, ListKind::kTuple) : Value::dict(call.named);
  return percent_format(soft_text(call.self), values);
}

Value count_words(const Call& call) {
  const std::string string = to_text(call.alone()).str();
  spend(string.size());
  int64_t words = 0;
  bool was_in_word = false;
  for (size_t at = 0; at < string.size();) {
    const auto [code, size] = text::character_at(string, at);
    const bool in_word = code == '_' || is_letter(code) || text::is_numeric(code);
    words += in_word && !was_in_word ? 1 : 0;
    was_in_word = in_word;
    at += size;
  }
  return words;
}

template <typename Number, typename... Base>
std::optional<Number> parse(const Value& value, Base... base) {
  if (value.if_text() == nullptr) return std::nullopt;
  spend(value.str().size());
  const Span kept = stripped(value.str(), Side::kBoth);
  std::string digits = value.str().substr(kept.begin, kept.end - kept.begin);
  std::erase(digits, '_');
  if (digits.starts_with('+')) digits.erase(0, 1);
  Number number{};
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number, base...);
  return error == std::errc() && end == digits.data() + digits.size() ? std::optional(number) : std::nullopt;
}

std::optional<double> as_number(const Value& value) {
  return value.is_number() || value.is_undefined() ? value.number() : parse<double>(value);
}

Value to_integer(const Call& call) {
  const auto [fallback, base] = call.bind({{"default", 0}, {"base", 10}});
  if (base.integer() < 2 || base.integer() > 36) throw Fault("the base must be from 2 to 36");
  if (call.self.is_integer()) return call.self.integer();
  if (const auto number = parse<int64_t>(call.self, static_cast<int>(base.integer()))) return *number;
  const std::optional<double> number = as_number(call.self);
  return number && std::isfinite(*number) ? Value(whole_part(*number)) : fallback;
}

Value to_float(const Call& call) {
  const auto [fallback] = call.bind({{"default", 0.0}});
  const std::optional<double> number = as_number(call.self);
  return number ? Value(*number) : fallback;
}

Value round(const Call& call) {
  const auto [precision, method] = call.bind({{"precision", 0}, {"method", "common"}});
  const double number = call.self.number();
  const int64_t places = std::clamp<int64_t>(precision.integer(), -300, 300);
  const double scale = std::pow(10.0, static_cast<double>(places));
  if (method.str() == "ceil") return std::ceil(number * scale) / scale;
  if (method.str() == "floor") return std::floor(number * scale) / scale;
  if (method.str() != "common") throw Fault("the method must be common, ceil or floor");
  if (call.self.is_integer() && places >= 0) return call.self.integer();
  // Printing rounds the exact value, as Python does; scaling would round twice.
  if (places >= 0) return parse<double>(fmt::format("{:.{}f}", number, places)).value_or(number);
  const double unit = std::pow(10.0, static_cast<double>(-places));
  const double rounded = std::nearbyint(number / unit) * unit;
  return call.self.is_integer() ? Value(whole_part(rounded)) : Value(rounded);
}

Value absolute(const Call& call) {
  if (call.alone().is_float()) return std::abs(call.self.number());
  return apply(call.self.integer() < 0 ? Operator::kSubtract : Operator::kAdd, 0, call.self);
}

Value attribute(const Call& call) {
  const auto [name] = call.bind({{"name"}});
  const bool is_item = call.self.if_dict() != nullptr && find_method(call.self, name.str()) == nullptr;
  return is_item ? Value::undefined(name) : get_attribute(call.self, name);
}

constexpr NamedBuiltin kFilters[]{
    {"tojson", tojson},
    {"default", or_default},
    {"d", or_default},
    {"string", as_string},
    {"safe", [](const Call& call) -> Value { return to_text(call.alone()).as_markup(true); }},
    {"trim", trim},
    {"upper", in_case<Case::kUpper>},
    {"lower", in_case<Case::kLower>},
    {"capitalize", in_case<Case::kCapitalized>},
    {"title", in_case<Case::kTitleFilter>},
    {"replace", replace_in},
    {"escape", escape},
    {"e", escape},
    {"forceescape", [](const Call& call) -> Value { return escaped(to_text(call.alone())); }},
    {"indent", indent},
    {"center",
     [](const Call& call) -> Value {
       return pad(soft_text(call.self), call.bind({{"width", 80}})[0].integer(), Side::kBoth, " ");
     }},
    {"truncate", truncate},
    {"format", format},
    {"wordcount", count_words},
    {"int", to_integer},
    {"float", to_float},
    {"round", round},
    {"abs", absolute},
    {"attr", attribute},
};

}  // namespace

Builtin find_filter(std::string_view name) {
  const Builtin filter = find_builtin(kFilters, name);
  return filter != nullptr ? filter : find_list_filter(name);
}

}  // namespace peftrun::jinja
