#pragma once

#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "config/values/rows.hpp"
#include "core/json.hpp"
#include "data/readers/raw_row.hpp"

namespace peftrun {

// Whether it is a message whose `role`, or else `from`, is one of the words in `roles`, loosely spelled.
bool has_role(const Json& message, std::string_view roles);

// An answer may well be JSON, so text counts as messages only if it is plainly a conversation, or one turn.
bool is_conversation(const Json& value);

// One parsed row, whose fields are asked for by our names. Its arguments must outlive it. Errors are
// InputError with the file and the line. Lists and messages that a table holds as text are parsed too.
class Row {
 public:
  Row(const std::string& file, const RawRow& raw, const Columns& columns);

  const Columns& columns() const { return *columns_; }

  // A null counts as absent, as in a table whose rows do not all have the same fields.
  bool has(const std::string& field) const { return find(field) != nullptr; }

  bool has_null(const std::string& field) const {
    return !has(field) && fields_.contains(name_in_file(field));
  }
  const Json* find(const std::string& field) const;

  // With its objects' members in the file's order, which a chat template may print.
  OrderedJson json(const std::string& field) const;

  // A number gives its text as the file spells it.
  std::string text(const std::string& field) const;

  // Each is in [0, limit), or equal to `exception`.
  std::vector<int32_t> ids(const std::string& field, int64_t limit, std::optional<int32_t> exception) const;

  // A flat list of numbers, where true is 1.
  std::vector<double> numbers(const std::string& field) const;

  // All of them, by the file's names.
  const Json::object_t& fields() const { return fields_.get_ref<const Json::object_t&>(); }
  // The row's own spelling, where it has the name only in another case or with other spaces.
  const std::string& name_in_file(const std::string& field) const;
  // Whether json, text, ids or numbers gave its value out, since it was last set.
  bool was_read(const std::string& name_in_file) const { return read_.contains(name_in_file); }
  // Whether data.columns reads it under another name.
  bool is_renamed(const std::string& name_in_file) const;

  void set(const std::string& field, OrderedJson value);
  void erase(const std::string& name_in_file);

  // "'question'": the file's name for our field.
  std::string describe(const std::string& field) const;
  // "'question', 'answer'": all that the row has.
  std::string describe_fields() const;

  // "a.jsonl:7".
  std::string place() const { return describe_place(*file_, raw_->line, raw_->item); }

  [[noreturn]] void fail(std::string_view problem) const;

 private:
  void parse_cell(const std::string& name);
  void replace(const std::string& name, OrderedJson value);
  const Json& get(const std::string& field) const;

  const std::string* file_;
  const RawRow* raw_;
  const Columns* columns_;
  Json fields_;
  std::multimap<std::string, std::string> names_;  // The file's, by their loose forms.
  std::map<std::string, OrderedJson> replaced_;
  mutable OrderedJson ordered_fields_;  // Parsed on first use.
  mutable std::set<std::string> read_;
};

}  // namespace peftrun
