#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "data/readers/read_options.hpp"
#include "data/readers/text_stream.hpp"

namespace peftrun {

struct CsvRecord {
  int64_t line = 0;  // Where it starts.
  std::vector<std::string> cells;
  size_t spaces = 0;         // That were skipped after delimiters.
  bool lacks_space = false;  // Before a cell that is neither quoted nor empty.

  // Without the blank cells at its end.
  size_t width() const;
};

// Splits delimited text into cells, with the quoting of RFC 4180. Throws InputError.
class CsvRecords {
 public:
  // `delimiter` is one byte, or that and a space, which is then skipped where it is there. If it is empty, a
  // record is one cell.
  CsvRecords(const fs::path& path, std::string_view delimiter, const ReadOptions& options = {},
             int64_t max_row_bytes = kMaxRowBytes);

  const TextStream& text() const { return text_; }

  // The next record that has a cell that is not blank. `names` are the columns', for messages.
  std::optional<CsvRecord> next(const std::vector<std::string>& names = {});

 private:
  void pass_delimiter(CsvRecord& record);
  std::string read_cell(int64_t first_line, const std::string& name);
  std::string read_bare_cell();

  TextStream text_;
  std::string delimiter_;
  bool skips_space_;
  std::string quote_;
  std::string line_;
  size_t position_ = 0;  // In `line_`.
};

}  // namespace peftrun
