#pragma once

#include <set>
#include <string>
#include <string_view>

#include "data/formats/row_formats.hpp"

// Every field of a row is read, loses nothing if it is not, or is refused.
namespace peftrun {

// What the log says of the fields that the format does not name, by the file's names for them.
struct FieldReport {
  std::set<std::string> in_prompt;
  std::set<std::string> unread;

  // The names that `known` lacks.
  std::string serialize_beyond(const FieldReport& known) const;
  void add(std::string_view serialized);

  void log(const std::string& source) const;
};

// Removes the fields that data.ignore names, unless the format or data.columns needs them. Returns their
// names.
std::set<std::string> erase_ignored(Row& row, const FormatSpec& format,
                                    const std::vector<std::string>& ignore);

// Call it once the row is encoded. Throws InputError for a field that may be part of the example and was not
// read, and adds the harmless ones to `report`.
void check_unread_fields(const Row& row, const FormatSpec& format, const EncodingRules& rules,
                         FieldReport& report);

}  // namespace peftrun
