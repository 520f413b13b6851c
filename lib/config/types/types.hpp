#pragma once

#include <algorithm>
#include <functional>
#include <limits>
#include <nlohmann/json.hpp>

#include "config/errors.hpp"
#include "config/values/adapters.hpp"
#include "config/values/devices.hpp"
#include "config/values/schedule.hpp"
#include "config/values/scorers.hpp"
#include "config/values/sources.hpp"
#include "config/yaml/value.hpp"
#include "core/json.hpp"

// The types that settings have.
namespace peftrun::config {

// What `write` gives, `read` takes back unchanged.
template <typename T>
struct Type {
  std::string allowed;  // Follows "give" in an error, and stands on the reference page.
  std::string schema;   // JSON Schema, as text.
  std::function<T(const Value&)> read;
  std::function<OrderedJson(const T&)> write = [](const T& value) { return OrderedJson(value); };

  T read_child(const Value& parent, const Node& child) const { return read(parent.child(child, allowed)); }
};

// Schemas. YAML readers disagree on what is a number or a switch, so these also admit the text of one.
std::string any_of(std::initializer_list<std::string> schemas);
std::string list_schema(const std::string& item);
std::string names_schema(std::span<const std::string> names);
std::string amount_schema(std::string_view unit);  // "3%" or "0.5 epoch"; `unit` is a regex.

Type<bool> boolean();
Type<int64_t> integer(int64_t least, int64_t most = std::numeric_limits<int32_t>::max());
Type<uint64_t> seed();
Type<double> positive(std::optional<double> most = std::nullopt);
Type<double> non_negative();
Type<double> between(double least, double most);
Type<double> below_one();  // In [0, 1).
Type<std::string> text(std::string allowed);
Type<std::string> path(std::string allowed);  // Expands a leading "~/".
Type<double> duration();                      // In seconds.

Type<std::array<double, 2>> betas();
Type<Warmup> warmup();
Type<Interval> interval();
Type<Targets> targets();
Type<ShardOver> shard_over();

Type<std::string> chat_template();
Type<std::string> template_arguments();  // As a JSON object's text.
Type<std::string> date();

Type<RowFormat> row_format();
Type<Columns> columns();
Type<std::vector<DataSource>> data_sources();
Type<EvalData> eval_data();
Type<std::vector<ScorerConfig>> scorers();

// Also yes, no, on and off, in any case.
std::optional<bool> parse_boolean(const std::string& text);

// "a, b or c".
std::string alternatives(std::span<const std::string> names);

// The index of the value among `names`.
size_t find_choice(const Value& value, std::span<const std::string> names);

template <typename T>
Type<T> choice(std::initializer_list<std::pair<const char*, T>> options) {
  std::vector<std::string> names;
  std::vector<T> values;
  for (const auto& [name, value] : options) {
    names.emplace_back(name);
    values.push_back(value);
  }
  return {alternatives(names), names_schema(names),
          [=](const Value& value) -> T { return values[find_choice(value, names)]; },
          [=](const T& value) {
            return OrderedJson(names.at(std::ranges::find(values, value) - values.begin()));
          }};
}

// Empty when the setting is unset.
template <typename T>
Type<std::optional<T>> or_unset(const Type<T>& type) {
  return {type.allowed, type.schema, type.read, [write = type.write](const std::optional<T>& value) {
            return value ? write(*value) : OrderedJson();
          }};
}

// One value counts as a list of one.
template <typename T>
Type<std::vector<T>> list_of(std::string allowed, const Type<T>& item) {
  return {std::move(allowed), any_of({item.schema, list_schema(item.schema)}), [item](const Value& value) {
            if (value.node().is_scalar()) return std::vector<T>{item.read(value)};
            if (value.node().is_map()) value.reject();
            std::vector<T> items;
            read_each(value.node(),
                      [&](const Node& child) { items.push_back(item.read_child(value, child)); });
            return items;
          }};
}

// Empty for `auto`.
template <typename T>
Type<std::optional<T>> or_auto(const Type<T>& type) {
  return {"auto, or " + type.allowed, any_of({R"({"const": "auto"})", type.schema}),
          [read = type.read](const Value& value) {
            return value.text() == "auto" ? std::nullopt : std::optional(read(value));
          },
          [write = type.write](const std::optional<T>& value) {
            return value ? write(*value) : OrderedJson("auto");
          }};
}

}  // namespace peftrun::config
