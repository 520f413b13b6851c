// The types of the chat template's settings.
#include <fmt/format.h>

#include <chrono>
#include <sstream>

#include "config/types/types.hpp"

namespace peftrun::config {
namespace {

// These have no schema to give them types, so YAML's own rules do.
OrderedJson read_any(const Value& value) {
  const Node& node = value.node();
  if (node.is_list() || node.is_map()) {
    OrderedJson members = node.is_list() ? OrderedJson::array() : OrderedJson::object();
    for (const Node& child : node.children) {
      OrderedJson member = read_any(value.child(child, "any value"));
      (node.is_list() ? members.emplace_back() : members[child.name]) = std::move(member);
    }
    return members;
  }
  if (node.is_quoted) return node.text;
  if (node.is_empty()) return nullptr;
  if (const std::optional<bool> flag = parse_boolean(node.text)) return *flag;
  const bool is_whole = node.text.find_first_of(".eE") == std::string::npos;
  if (const std::optional<int64_t> number = parse_integer(node.text); number && is_whole) return *number;
  if (const std::optional<double> number = parse_number(node.text)) return *number;
  return node.text;
}

std::string read_arguments(const Value& value) {
  if (!value.node().is_map()) value.reject();
  for (const Node& entry : value.node().children) {
    if (entry.name == "messages" || entry.name == "add_generation_prompt")
      value.child(entry, "").fail("peftrun sets this variable itself; remove it");
  }
  return read_any(value).dump(-1, ' ', false, OrderedJson::error_handler_t::replace);
}

std::string read_date(const Value& value) {
  std::istringstream parts(value.text());
  int year = 0;
  unsigned month = 0;
  unsigned day = 0;
  char dash = 0;
  parts >> year >> dash >> month >> dash >> day;
  const bool is_spelled_out =
      fmt::format("{:04}-{:02}-{:02}", year, month, day) == value.text() && value.text().size() == 10;
  const std::chrono::year_month_day date{std::chrono::year(year), std::chrono::month(month),
                                         std::chrono::day(day)};
  if (!is_spelled_out || year < 1 || !date.ok()) value.reject();
  return value.text();
}

}  // namespace

Type<std::string> chat_template() {
  return {"a built-in name, a file, a template's text, or none", text("").schema, [](const Value& value) {
            return value.text().find('{') != std::string::npos ? value.text() : path("").read(value);
          }};
}

Type<std::string> template_arguments() {
  return {"a map, such as {enable_thinking: false}", R"({"type": "object"})", read_arguments,
          [](const std::string& arguments) { return OrderedJson::parse(arguments); }};
}

Type<std::string> date() {
  return {"a date, such as 2025-01-31", R"({"type": "string", "pattern": "^[0-9]{4}-[0-9]{2}-[0-9]{2}$"})",
          read_date};
}

}  // namespace peftrun::config
