#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/error.hpp"
#include "core/json.hpp"

namespace peftrun {

// Typed fields of a JSON object in a user's file. A null field counts as absent; a field of the wrong type is
// an InputError that names the file and the key. It can also stand for any value within the file, for formats
// that nest lists or allow several types. Copies share the document.
class JsonFields {
 public:
  static JsonFields read(const std::filesystem::path& path);

  // `source` names the text in messages.
  static JsonFields parse(std::string_view text, const std::string& source);
  static JsonFields of(Json value, const std::string& source);

  const Json& json() const { return *object_; }
  bool has(const std::string& key) const;
  std::vector<std::string> keys() const;
  // Whether the field asks for anything: it is there, and is not false, 0, "", [] or {}.
  bool is_active(const std::string& key) const;
  bool is_text(const std::string& key) const;
  // The field as JSON text, for messages.
  std::string show(const std::string& key) const;

  std::optional<bool> flag(const std::string& key) const;
  std::optional<int64_t> count(const std::string& key) const;  // From 1 to 2^31 - 1.
  std::optional<int64_t> size(const std::string& key) const;   // From 0 to 2^63 - 1.
  std::optional<double> number(const std::string& key) const;
  std::optional<double> positive(const std::string& key) const;
  std::optional<std::string> text(const std::string& key) const;
  std::optional<std::vector<std::string>> texts(const std::string& key) const;
  std::optional<std::vector<double>> numbers(const std::string& key) const;
  std::optional<JsonFields> object(const std::string& key) const;

  // For instance `fields.required(&JsonFields::count, "hidden_size")`.
  template <typename Value>
  Value required(std::optional<Value> (JsonFields::*getter)(const std::string&) const,
                 const std::string& key) const {
    if (auto value = (this->*getter)(key)) return *std::move(value);
    throw error(key, "is missing; add it, or fetch the file again");
  }

  // As Python reads a keyword argument: `fallback` if the key is left out, but nothing if it is null.
  template <typename Value>
  std::optional<Value> or_default(std::optional<Value> (JsonFields::*getter)(const std::string&) const,
                                  const std::string& key,
                                  std::type_identity_t<std::optional<Value>> fallback) const {
    return has_key(key) ? (this->*getter)(key) : fallback;
  }
  bool has_key(const std::string& key) const;  // Even as null.

  // "FILE: KEY complaint".
  InputError error(const std::string& key, const std::string& complaint) const;

  // The value of a field or of a list's item. One that is absent is null, and not present().
  JsonFields operator[](std::string_view key) const;
  JsonFields item(size_t index) const;
  std::vector<JsonFields> items() const;

  bool present() const;
  bool given() const;  // Present, and not null.
  // "FILE: model.merges[3]".
  std::string place() const;

  // The value itself, which is required.
  std::string as_text() const;
  int64_t as_whole(int64_t most) const;  // From 0.
  const Json& as_object() const;
  const Json& as_list() const;
  // Unless `is_right`, throws "PLACE is VALUE; make it EXPECTED".
  void expect(bool is_right, std::string_view expected) const;

 private:
  JsonFields(std::shared_ptr<const Json> object, std::string prefix);
  const Json* find(const std::string& key) const;
  const Json* find(const std::string& key, bool (*is_right)(const Json&), const char* expected) const;

  std::shared_ptr<const Json> object_;
  std::string prefix_;  // "config.json: " or "config.json: rope_scaling."
};

}  // namespace peftrun
