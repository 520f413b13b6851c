#include "config/yaml/value.hpp"

#include <charconv>
#include <cmath>

#include "core/error.hpp"
#include "core/strings.hpp"

namespace peftrun::config {
namespace {

template <typename Number>
std::optional<Number> parse_whole_text(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  if (text.starts_with('_')) return std::nullopt;
  std::string digits(text);
  std::erase(digits, '_');
  Number number{};
  const char* const end = digits.data() + digits.size();
  const auto [stop, error] = std::from_chars(digits.data(), end, number);
  return error == std::errc() && stop == end ? std::optional(number) : std::nullopt;
}

}  // namespace

Value Value::child(const Node& child, std::string allowed) const {
  return {child, node_->is_map() ? key_ + "." + child.name : key_, std::move(allowed)};
}

const std::string& Value::text() const {
  if (!node_->is_scalar()) reject();
  // The command line may hold any bytes, and settings are recorded as JSON.
  if (find_invalid_utf8(node_->text)) fail("the value is not UTF-8; check the terminal's encoding");
  if (node_->text.find('\0') != std::string::npos) reject();
  return node_->text;
}

double Value::number() const {
  const std::optional<double> number = parse_number(text());
  if (!number) reject();
  return *number;
}

int64_t Value::integer() const {
  const std::optional<int64_t> integer = parse_integer(text());
  if (!integer) reject();
  return *integer;
}

void Value::fail(std::string_view problem) const {
  throw InputError("{}: {}: {}", node_->place, key_, problem);
}

void Value::reject() const { fail(fmt::format("{} is not allowed; give {}", node_->quoted(), allowed_)); }

void Value::reject_name(std::span<const std::string> known_names) const {
  fail(fmt::format("unknown key; did you mean {}? The keys here are {}",
                   nearest_name(node_->name, known_names), join(known_names)));
}

std::optional<double> parse_number(std::string_view text) {
  const std::optional<double> number = parse_whole_text<double>(text);
  return number && std::isfinite(*number) ? number : std::nullopt;
}

std::optional<int64_t> parse_integer(std::string_view text) {
  if (const std::optional<int64_t> integer = parse_whole_text<int64_t>(text)) return integer;
  const std::optional<double> number = parse_number(text);
  if (!number || *number != std::trunc(*number) || std::abs(*number) >= 0x1p53) return std::nullopt;
  return static_cast<int64_t>(*number);
}

std::optional<double> parse_amount(std::string_view text, std::string_view unit) {
  if (!text.ends_with(unit)) return std::nullopt;
  text.remove_suffix(unit.size());
  if (text.ends_with(' ')) text.remove_suffix(1);
  return parse_number(text);
}

}  // namespace peftrun::config
