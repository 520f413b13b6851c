// Python's two kinds of format string, on top of fmt, whose specifications follow Python's.
#include <algorithm>

#include "text/jinja/markup.hpp"
#include "text/jinja/operators.hpp"
#include "text/jinja/print.hpp"

namespace peftrun::jinja {
namespace {

constexpr std::string_view kDigits = "0123456789";

MarkedText apply_specification(const Value& value, std::string_view specification) {
  if (specification.empty()) return soft_text(value);
  constexpr int kMostDigits = 4;  // Of a width or a precision.
  int digits = 0;
  for (const char letter : specification) {
    digits = kDigits.find(letter) == std::string_view::npos ? 0 : digits + 1;
    if (digits > kMostDigits) throw Fault("the format '{}' is too wide", specification);
  }
  const std::string pattern = fmt::format("{{:{}}}", specification);
  const auto formatted = [&](const auto& argument) {
    std::string text = fmt::format(fmt::runtime(pattern), argument);
    spend(text.size());
    return text;
  };
  try {
    // fmt would give one byte, where Python gives a character.
    if (specification.ends_with('c')) throw fmt::format_error("c");
    if (!value.is_number()) return value.text().respelled(formatted(value.str()));
    const bool as_float =
        value.is_float() || std::string_view("eEfFgG").find(specification.back()) != std::string_view::npos;
    return MarkedText(as_float ? formatted(value.number()) : formatted(value.integer()));
  } catch (const fmt::format_error&) {
    throw Fault("the format '{}' is not supported for {}", specification, value.type_name());
  }
}

// `options` are the flags, width and precision between the % and the `type`.
MarkedText apply_percent(const MarkedText& pattern, const Value& value, std::string_view options, char type) {
  const size_t flags_end = std::min(options.find_first_not_of("-+ #0"), options.size());
  const auto has = [&](char flag) {
    return options.substr(0, flags_end).find(flag) != std::string_view::npos;
  };
  const std::string_view size = options.substr(flags_end);
  if (type == 's' || type == 'r') {
    const Value string = escaped_for(pattern, type == 's' ? soft_text(value) : to_repr(value));
    return apply_specification(string, size.empty() ? "" : fmt::format("{}{}", has('-') ? '<' : '>', size));
  }
  std::string specification = has('-') ? "<" : "";
  if (has('+') || has(' ')) specification += has('+') ? '+' : ' ';
  if (has('#')) specification += '#';
  if (has('0') && !has('-')) specification += '0';
  specification += size;
  specification += type == 'i' ? 'd' : type;
  if (specification.back() != 'd' || !value.is_float()) return apply_specification(value, specification);
  return apply_specification(whole_part(value.number()), specification);
}

}  // namespace

MarkedText percent_format(const MarkedText& pattern, const Value& arguments) {
  const List* tuple = arguments.if_list();
  const Values values =
      tuple != nullptr && tuple->kind == ListKind::kTuple ? tuple->items : Values{arguments};
  const std::string_view source = pattern.str();
  MarkedText out;
  size_t used = 0;
  size_t done = 0;
  for (size_t at = source.find('%'); at != std::string_view::npos; at = source.find('%', done)) {
    out.append(pattern.part(done, at++));
    const Value* value = nullptr;
    const size_t close = source.substr(at).starts_with('(') ? source.find(')', at) : std::string_view::npos;
    if (close != std::string_view::npos) {
      const Value key = std::string(source.substr(at + 1, close - at - 1));
      value = find(arguments.entries(), key);
      if (value == nullptr) throw Fault("the format needs the key '{}'", key.str());
      at = close + 1;
    }
    const size_t type = source.find_first_not_of("-+ #.0123456789", at);
    if (type == std::string_view::npos ||
        std::string_view("%srdixXoeEfFgG").find(source[type]) == std::string_view::npos)
      throw Fault("the format has a % that is incomplete or not supported");
    done = type + 1;
    if (source[type] == '%') {
      out.append("%");
      continue;
    }
    if (value == nullptr && used == values.size()) throw Fault("the format has more places than values");
    out.append(apply_percent(pattern, value != nullptr ? *value : values[used++],
                             source.substr(at, type - at), source[type]));
  }
  if (used < values.size() && arguments.if_dict() == nullptr)
    throw Fault("the format has fewer places than values");
  out.append(pattern.part(done, source.size()));
  return std::move(out).as_markup(pattern.is_markup());
}

MarkedText brace_format(const MarkedText& pattern, const Values& positional, const Entries& named) {
  const std::string_view source = pattern.str();
  MarkedText out;
  size_t used = 0;
  size_t done = 0;
  for (size_t at = source.find_first_of("{}"); at != std::string_view::npos;
       at = source.find_first_of("{}", done)) {
    const bool is_doubled = at + 1 < source.size() && source[at + 1] == source[at];
    out.append(pattern.part(done, is_doubled ? at + 1 : at));
    done = at + 2;
    if (is_doubled) continue;
    const size_t close = source.find('}', at);
    if (close == std::string_view::npos || close == at)
      throw Fault("the format has a single '{}'", source[at]);
    done = close + 1;
    const std::string_view field = source.substr(at + 1, close - at - 1);
    const size_t colon = std::min(field.find(':'), field.size());
    std::string name(field.substr(0, colon));
    const bool as_repr = name.ends_with("!r");
    const bool as_text = name.ends_with("!s");
    if (as_repr || as_text) name.resize(name.size() - 2);
    const Value* value = find(named, name);
    if (name.size() < 4 && name.find_first_not_of(kDigits) == std::string_view::npos) {
      const size_t index = name.empty() ? used++ : std::stoul(name);
      if (index < positional.size()) value = &positional[index];
    }
    if (value == nullptr) throw Fault("the format has no value for {{{}}}", field);
    const Value converted = as_repr ? Value(to_repr(*value)) : (as_text ? Value(to_text(*value)) : *value);
    const std::string_view specification = field.substr(std::min(colon + 1, field.size()));
    if (pattern.is_markup() && !specification.empty() && soft_text(converted).is_markup())
      throw Fault("the format '{}' is not supported for Markup", specification);
    out.append(escaped_for(pattern, apply_specification(converted, specification)));
  }
  out.append(pattern.part(done, source.size()));
  return std::move(out).as_markup(pattern.is_markup());
}

}  // namespace peftrun::jinja
