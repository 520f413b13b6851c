#include <algorithm>

#include "text/jinja/builtins/builtins.hpp"
#include "text/jinja/markup.hpp"
#include "text/jinja/operators.hpp"
#include "text/jinja/print.hpp"
#include "text/jinja/strings.hpp"
#include "text/unicode.hpp"

namespace peftrun::jinja {
namespace {

using enum Side;

std::optional<std::string_view> unless_none(const Value& value) {
  return value.is_none() ? std::nullopt : std::optional<std::string_view>(value.str());
}

Value list_of(std::vector<MarkedText> parts) {
  return Value::list({std::make_move_iterator(parts.begin()), std::make_move_iterator(parts.end())});
}

template <Side kSide>
Value strip(const Call& call) {
  const auto [characters] = call.bind({{"chars", None()}});
  const Span kept = stripped(call.self.str(), kSide, unless_none(characters));
  return call.self.text().part(kept.begin, kept.end);
}

template <Side kSide>
Value split_from(const Call& call) {
  const auto [separator, most] = call.bind({{"sep", None()}, {"maxsplit", -1}});
  return list_of(split(call.self.text(), unless_none(separator), most.integer(), kSide));
}

template <Side kSide>
Value partition(const Call& call) {
  const Value separator = call.only_argument();
  const std::vector<MarkedText> parts = split(call.self.text(), separator.str(), 1, kSide);
  const bool is_markup = call.self.text().is_markup();
  if (parts.size() == 2) {
    const Value middle = is_markup ? Value(to_text(separator).as_markup(true)) : separator;
    return Value::list({parts[0], middle, parts[1]}, ListKind::kTuple);
  }
  const Value empty = MarkedText().as_markup(is_markup);
  return Value::list(kSide == kLeft ? Values{call.self, empty, empty} : Values{empty, empty, call.self},
                     ListKind::kTuple);
}

// What a search looks for, and the part of the string that it looks in.
struct Search {
  Value wanted;
  Value within;
  int64_t offset = 0;  // Of `within`, in characters.

  explicit Search(const Call& call) {
    const auto [value, start, end] = call.bind({{"sub"}, {"start", None()}, {"end", None()}});
    wanted = value;
    within = start.is_none() && end.is_none() ? call.self : get_slice(call.self, start, end, None());
    if (!start.is_none()) offset = get_slice(call.self, None(), start, None()).length();
  }
};

template <Side kSide>
bool has_at(const std::string& text, const Value& end) {
  spend(end.breadth());
  return kSide == kLeft ? text.starts_with(end.str()) : text.ends_with(end.str());
}

template <Side kSide>
Value has_end(const Call& call) {
  const Search search(call);
  const auto is_there = [&](const Value& end) { return has_at<kSide>(search.within.str(), end); };
  const List* choices = search.wanted.if_list();
  return choices != nullptr ? std::ranges::any_of(choices->items, is_there) : is_there(search.wanted);
}

template <Side kSide>
Value remove_end(const Call& call) {
  const MarkedText& text = call.self.text();
  const Value end = call.only_argument();
  const size_t cut = has_at<kSide>(text.str(), end) ? end.str().size() : 0;
  return kSide == kLeft ? text.part(cut, text.size()) : text.part(0, text.size() - cut);
}

template <Side kSide, bool kMustFind>
Value position(const Call& call) {
  const Search search(call);
  const std::string_view text = search.within.str();
  const size_t at = find_text(text, search.wanted.str(), kSide);
  if (at != std::string_view::npos) return search.offset + count_characters(text.substr(0, at));
  if (kMustFind) throw Fault("the string does not hold '{}'", search.wanted.str());
  return -1;
}

Value count(const Call& call) {
  const Search search(call);
  if (search.wanted.str().empty()) return search.within.length() + 1;
  return int64_t{std::ssize(split(search.within.text(), search.wanted.str(), -1, kLeft)) - 1};
}

Value replace_method(const Call& call) {
  const auto [old, with, most] = call.bind({{"old"}, {"new"}, {"count", -1}});
  return replace(call.self.text(), old.str(), escaped_for(call.self.text(), with.text()), most.integer());
}

Value join_method(const Call& call) {
  return joined(call.self.text(), call.only_argument().iterate()->items);
}

template <Case kCase>
Value case_method(const Call& call) {
  return recase(call.alone().text(), kCase);
}

template <Side kFilled>
Value justify(const Call& call) {
  const auto [width, fill] = call.bind({{"width"}, {"fillchar", " "}});
  return pad(call.self.text(), width.integer(), kFilled, escaped_for(call.self.text(), fill.text()).str());
}

Value zero_fill(const Call& call) {
  const MarkedText& text = call.self.text();
  const size_t sign = text.str().starts_with('-') || text.str().starts_with('+') ? 1 : 0;
  const int64_t width = std::max<int64_t>(call.only_argument().integer(), 0) - static_cast<int64_t>(sign);
  MarkedText result = text.part(0, sign);
  result.append(pad(text.part(sign, text.size()), width, kLeft, "0"));
  return result;
}

int64_t count_where(const Call& call, bool (*holds)(char32_t)) {
  const std::string& string = call.alone().str();
  spend(string.size());
  int64_t total = 0;
  for (size_t at = 0; at < string.size(); at += text::character_at(string, at).size)
    total += holds(text::character_at(string, at).code) ? 1 : 0;
  return total;
}

template <bool (*kHolds)(char32_t)>
Value all_are(const Call& call) {
  return call.self.is_true() && count_where(call, kHolds) == call.self.length();
}

bool is_letter_or_digit(char32_t code) { return is_letter(code) || text::is_numeric(code); }

template <bool (*kWanted)(char32_t), bool (*kOther)(char32_t)>
Value has_only_case(const Call& call) {
  return count_where(call, kWanted) > 0 && count_where(call, kOther) == 0;
}

constexpr NamedBuiltin kMethods[]{
    {"strip", strip<kBoth>},
    {"lstrip", strip<kLeft>},
    {"rstrip", strip<kRight>},
    {"split", split_from<kLeft>},
    {"rsplit", split_from<kRight>},
    {"splitlines",
     [](const Call& call) {
       return list_of(split_lines(call.self.text(), call.bind({{"keepends", false}})[0].is_true()));
     }},
    {"partition", partition<kLeft>},
    {"rpartition", partition<kRight>},
    {"startswith", has_end<kLeft>},
    {"endswith", has_end<kRight>},
    {"removeprefix", remove_end<kLeft>},
    {"removesuffix", remove_end<kRight>},
    {"find", position<kLeft, false>},
    {"rfind", position<kRight, false>},
    {"index", position<kLeft, true>},
    {"rindex", position<kRight, true>},
    {"count", count},
    {"replace", replace_method},
    {"join", join_method},
    {"format",
     [](const Call& call) -> Value { return brace_format(call.self.text(), call.positional, call.named); }},
    {"upper", case_method<Case::kUpper>},
    {"lower", case_method<Case::kLower>},
    {"capitalize", case_method<Case::kCapitalized>},
    {"title", case_method<Case::kTitleMethod>},
    {"ljust", justify<kRight>},
    {"rjust", justify<kLeft>},
    {"center", justify<kBoth>},
    {"zfill", zero_fill},
    {"isspace", all_are<is_space>},
    {"isdigit", all_are<is_digit>},
    {"isalpha", all_are<is_letter>},
    {"isalnum", all_are<is_letter_or_digit>},
    {"isupper", has_only_case<is_upper, is_lower>},
    {"islower", has_only_case<is_lower, is_upper>},
};

}  // namespace

Builtin find_string_method(std::string_view name) { return find_builtin(kMethods, name); }

}  // namespace peftrun::jinja
