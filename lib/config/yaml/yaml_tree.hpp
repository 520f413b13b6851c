#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace peftrun::config {

// A YAML value that knows where it was written. Scalars stay text: the settings table gives them their types.
struct Node {
  enum class Kind { kEmpty, kScalar, kList, kMap };

  Kind kind = Kind::kEmpty;
  std::string place;  // "config.yaml:12"; for a map's entry, the line of its name.
  std::string name;   // Only a map's entry has one.
  std::string text;
  std::vector<Node> children;
  bool is_quoted = false;  // Or otherwise marked as text.

  bool is_empty() const { return kind == Kind::kEmpty; }
  bool is_scalar() const { return kind == Kind::kScalar; }
  bool is_list() const { return kind == Kind::kList; }
  bool is_map() const { return kind == Kind::kMap; }

  const Node* find(std::string_view entry_name) const;

  // For messages: on one line, and shortened if it is long.
  std::string quoted() const;
};

// Both expand aliases and merge keys, and throw InputError for bad syntax, a repeated key or a second
// document.
Node parse_yaml_file(std::string_view text, std::string_view file);
// For the value of `key` alone. Every node's place is `place`.
Node parse_yaml_value(std::string_view text, std::string_view place, std::string_view key);

}  // namespace peftrun::config
