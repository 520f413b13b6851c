#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace peftrun {

// How a source's files divide into rows, where its entry or its card says so. Each is a parameter of a loader
// of the `datasets` library. What is empty or unset follows from a file's content.
struct ReadOptions {
  std::string encoding;              // As iconv names it.
  std::vector<std::string> columns;  // Of a table or a Parquet file, the only ones to read.

  std::string sample_by;  // Of plain text: line, paragraph or document.
  bool keep_linebreaks = false;

  std::string field;  // Of JSON: the member that holds the rows.

  std::string delimiter;  // Of a table: one byte.
  bool skips_space = false;
  std::string quote = "\"";  // One byte, or empty for no quoting.
  int64_t skipped_lines = 0;
  int64_t header = -1;  // How many records stand above the header; -1 to find it.
  bool has_header = true;
  std::vector<std::string> column_names;  // In place of the header's.

  // One line of JSON that holds what differs from the defaults; empty if nothing does.
  std::string serialize() const;
  static ReadOptions parse(std::string_view text);
};

}  // namespace peftrun
