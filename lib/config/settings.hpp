#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "config/config.hpp"
#include "config/yaml/value.hpp"
#include "core/json.hpp"

// The settings table: the one source of parsing, defaults, validation, printing and the reference page.
namespace peftrun::config {

// Ties a type to a field of Config.
struct Binding {
  std::string allowed;
  std::string schema;
  std::function<void(const Value&, Config&)> read;
  std::function<OrderedJson(const Config&)> write;
};

enum class Effect { kChangesResult, kKeepsResult };

// Stands in the table in place of a default.
constexpr std::string_view kRequired = "required";

struct Setting {
  std::string_view key;
  std::string_view fallback;  // The default as YAML; empty for unset.
  Binding binding;
  std::string help;
  Effect effect = Effect::kChangesResult;

  std::string section() const { return std::string(key.substr(0, key.find('.'))); }
  std::string name() const { return std::string(key.substr(key.find('.') + 1)); }
  void read(const Node& node, Config& config) const {
    binding.read({node, std::string(key), binding.allowed}, config);
  }
};

// A section's settings stand together.
std::span<const Setting> settings();

const Setting* find_setting(std::string_view key);

// The Markdown tables of docs/config.md.
std::string settings_reference();

// The text of configs/schema.json.
std::string settings_schema();

}  // namespace peftrun::config
