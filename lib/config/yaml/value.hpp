#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "config/yaml/yaml_tree.hpp"

namespace peftrun::config {

// A node under its dotted key, which together can say what is wrong with it.
class Value {
 public:
  Value(const Node& node, std::string key, std::string allowed)
      : node_(&node), key_(std::move(key)), allowed_(std::move(allowed)) {}

  const Node& node() const { return *node_; }
  const std::string& key() const { return key_; }

  // One of a list's items or a map's entries.
  Value child(const Node& child, std::string allowed) const;

  // These reject a value of another type.
  const std::string& text() const;
  double number() const;
  int64_t integer() const;

  // Each throws InputError that starts with the place and the key.
  [[noreturn]] void fail(std::string_view problem) const;
  [[noreturn]] void reject() const;  // Says what is allowed.
  [[noreturn]] void reject_name(std::span<const std::string> known_names) const;

 private:
  const Node* node_;
  std::string key_;
  std::string allowed_;
};

// Finite, in decimal: "2e-4", "+.5", "10_000".
std::optional<double> parse_number(std::string_view text);
// Also "1e3" and "16.0".
std::optional<int64_t> parse_integer(std::string_view text);
// The number in "3%" or "0.5 epoch".
std::optional<double> parse_amount(std::string_view text, std::string_view unit);

}  // namespace peftrun::config
