#pragma once

#include <initializer_list>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "config/errors.hpp"
#include "config/types/types.hpp"

// Reads another tool's file so that no key goes unanswered: each is translated, listed as unused, or refused.
// A list of names is text with spaces between them, and a name that ends in `*` is a prefix.
namespace peftrun::config {

// Empty where the key is absent or has an empty value.
using Entry = std::optional<Value>;

bool is_listed(std::string_view name, std::string_view names);

// False, 0, none, or an empty list or map.
bool is_off(const Node& node);

template <typename T>
T read_as(const Type<T>& type, const Value& value) {
  return type.read({value.node(), value.key(), type.allowed});
}

// Whether it is this number, or a list of nothing else.
bool is_number(const Node& node, double number);

// A list's items. Any other value is a list of one.
std::vector<Value> items_of(const Value& value);
std::vector<std::string> texts_of(const Entry& entry);

// For a value that asks for what peftrun cannot do.
[[noreturn]] void refuse(const Value& value, std::string_view remedy);

// Keys for what peftrun cannot do. Each may be off, or where it is listed as "name=a|b", one of those values.
struct Lacking {
  std::string_view names;
  std::string_view remedy = "remove it to train without it";
};

// One map of the file. It, `unused` and `errors` must outlive the reader. An error that leaves the meaning of
// the other keys open is thrown, and any other goes to `errors`.
class Keys {
 public:
  Keys(const Node& root, std::vector<std::string>& unused, Errors& errors)
      : map_(&root), unused_(&unused), errors_(&errors) {}

  Keys inside(const Value& map) const;

  // `spellings` are one key's names. It is an error for two of them to differ.
  Entry take(std::string_view spellings);
  Value require(std::string_view spellings);
  // The first of these keys that is set. It is not taken.
  Entry peek(std::string_view names) const;
  // The key if it is there as null, or as "". Mostly a tool takes these as it takes an absent key.
  Entry peek_null(std::string_view name) const { return peek_empty(name, false); }
  Entry peek_blank(std::string_view name) const { return peek_empty(name, true); }

  template <typename T>
  T take_or(std::string_view spellings, const Type<T>& type, const T& fallback) {
    const Entry entry = take(spellings);
    return entry ? read_as(type, *entry) : fallback;
  }
  // For a number that no other key's meaning depends on. A bad one is reported, and reading goes on.
  template <typename T>
  T number_or(std::string_view spellings, const Type<T>& type, T fallback) {
    if (const Entry entry = take(spellings)) errors_->attempt([&] { fallback = read_as(type, *entry); });
    return fallback;
  }
  bool flag(std::string_view spellings, bool fallback = false) {
    return take_or(spellings, boolean(), fallback);
  }
  std::string text_or(std::string_view spellings, const std::string& fallback) {
    return take_or(spellings, text("text"), fallback);
  }
  // Empty unless the switch is on.
  Entry take_if_on(std::string_view spellings);

  // Lists as unused those of these keys that are set and not taken.
  void pass_over(std::string_view names);
  void pass_over(const Entry& entry);

  // Reports every key which is left, but for lacking ones that ask for nothing.
  void finish(std::initializer_list<Lacking> lacking = {});

 private:
  Value value_of(const Node& entry) const { return {entry, prefix_ + entry.name, "a single value"}; }
  Entry peek_empty(std::string_view name, bool is_quoted) const;
  void learn(std::string_view names);

  const Node* map_;
  std::vector<std::string>* unused_;
  Errors* errors_;
  std::string prefix_;
  std::set<std::string> taken_;
  std::vector<std::string> known_;  // To suggest in place of an unknown key.
};

}  // namespace peftrun::config
