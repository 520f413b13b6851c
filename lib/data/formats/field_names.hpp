#pragma once

#include <map>
#include <span>
#include <string>
#include <string_view>

#include "config/values/rows.hpp"

namespace peftrun {

// What two spellings of a field's name have in common: "Input IDs " and "input_ids" both give "inputids".
std::string loose_name(std::string_view name);

// Whether `word` is one of `words`, which have a space between them.
bool is_word_of(std::string_view words, std::string_view word);

// Whether data.ignore has the field's name.
bool is_named_in(std::span<const std::string> ignore, std::string_view name_in_file);
// Whether it has '*', which stands for the fields that the row format does not name.
bool ignores_others(std::span<const std::string> ignore);

// The fields that rows are read by, under the loose names that a file would have for them.
class FieldNames {
 public:
  explicit FieldNames(const Columns& columns);

  // Our name for a file's field; empty if it is none of ours.
  std::string_view ours(std::string_view name_in_file) const;

 private:
  std::map<std::string, std::string> fields_;
};

}  // namespace peftrun
