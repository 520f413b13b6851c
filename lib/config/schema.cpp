// Writes the settings table out as a JSON Schema, for editors.
#include "config/load.hpp"
#include "config/settings.hpp"
#include "config/types/types.hpp"

namespace peftrun::config {
namespace {

// A setting on each line keeps the file short, and its changes readable.
std::string spelled(const OrderedJson& value, size_t depth) {
  constexpr size_t kSettingDepth = 4;
  if (!value.is_object() || depth == kSettingDepth) return value.dump();
  std::string text = "{";
  for (const auto& [name, member] : value.items()) {
    text += (text.size() > 1 ? ",\n" : "\n") + std::string(2 * depth + 2, ' ') + '"' + name +
            "\": " + spelled(member, depth + 1);
  }
  return text + "\n" + std::string(2 * depth, ' ') + "}";
}

}  // namespace

std::string settings_schema() {
  const OrderedJson defaults = to_json(Config());
  OrderedJson sections;
  OrderedJson required = OrderedJson::array();
  for (const Setting& setting : settings()) {
    OrderedJson& section = sections[setting.section()];
    if (section.is_null()) section = {{"type", {"object", "null"}}, {"additionalProperties", false}};

    const bool is_required = setting.fallback == kRequired;
    const std::string& schema = setting.binding.schema;
    OrderedJson entry{{"description", setting.help + " Give " + setting.binding.allowed + "."}};
    if (is_required) {
      section["type"] = "object";
      section["required"].push_back(setting.name());
      required.push_back(setting.section());
    } else if (!setting.fallback.empty()) {
      entry["default"] = setting.fallback == "auto" ? "auto" : defaults[setting.section()][setting.name()];
    }
    entry.update(OrderedJson::parse(is_required ? schema : any_of({schema, R"({"type": "null"})"})));
    section["properties"][setting.name()] = std::move(entry);
  }
  sections["sweep"] = {{"type", {"object", "null"}},
                       {"description", "For `peftrun sweep`: a list of values for each dotted key."},
                       {"properties", OrderedJson::object()}};
  const OrderedJson root{{"$schema", "http://json-schema.org/draft-07/schema#"},
                         {"title", "A peftrun config"},
                         {"type", "object"},
                         {"required", required},
                         {"additionalProperties", false},
                         {"properties", sections}};
  return spelled(root, 0) + "\n";
}

}  // namespace peftrun::config
