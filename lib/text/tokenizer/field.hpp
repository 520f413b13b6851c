#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/json.hpp"

namespace peftrun::text {

// Far above any vocabulary, and low enough that a table indexed by id always fits in memory.
constexpr int32_t kMaxTokenId = (1 << 24) - 1;

// A value in a JSON file that knows its place. Asking for the wrong kind throws an InputError that names the
// file and the place. It refers to the document, which must outlive it.
class Field {
 public:
  Field(const Json& document, std::string file) : value_(&document), file_(std::move(file)) {}

  // A member of this object. One that the object lacks is not present().
  Field operator[](std::string_view key) const;
  Field item(size_t index) const;
  std::vector<Field> items() const;
  std::vector<std::string> keys() const;

  bool present() const { return value_ != nullptr; }
  // Whether it is present and not null.
  bool given() const;
  bool is_string() const;
  bool is_array() const;
  bool is_object() const;

  std::string string() const;
  std::string string_or(std::string_view fallback) const;
  // A string of exactly one character.
  std::string character() const;
  bool flag_or(bool fallback) const;
  double number() const;
  // A whole number from 0 to kMaxTokenId.
  int32_t index() const;
  const Json& object() const;
  const Json& array() const;

  // "FILE: model.merges[3]".
  std::string place() const;

  // For what no correct file holds.
  [[noreturn]] void malformed(std::string_view problem) const;
  // For what a correct file may hold, but peftrun cannot do.
  [[noreturn]] void unsupported(std::string_view what, std::string_view supported) const;

 private:
  Field(const Json* value, std::string file, std::string path)
      : value_(value), file_(std::move(file)), path_(std::move(path)) {}
  void expect(bool satisfied, std::string_view kind) const;

  const Json* value_;
  std::string file_;
  std::string path_;
};

// The steps of a component in order: none for null, and the members under `list_key` for a Sequence.
std::vector<Field> steps_of(const Field& component, std::string_view list_key);

}  // namespace peftrun::text
