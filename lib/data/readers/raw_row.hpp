#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "core/units.hpp"

namespace peftrun {

// About 4 million tokens. Tokenizing takes up to 100 times a text's size in memory.
constexpr int64_t kMaxRowBytes = 16 * kMiB;

// A row as the text of a JSON object, whatever its file's kind. It is not parsed yet, so that parsing can
// happen on another thread.
struct RawRow {
  int64_t line = 0;  // Where it starts, from 1; 0 in a file without lines.
  std::string json;
  int64_t item = 0;  // Its place among the file's rows, from 1; 0 where the line says enough.
};

// The start of a message about a row: "a.jsonl:7", "a.json:1: row 7" or "a.parquet: row 7".
std::string describe_place(const std::string& file, int64_t line, int64_t item);

// Streams one file's rows. Throws InputError.
class RowStream {
 public:
  virtual ~RowStream() = default;

  virtual std::optional<RawRow> next() = 0;

  // Passes over a row, with less work where that is possible. False at the end.
  virtual bool skip() { return next().has_value(); }

  virtual double share_read() const = 0;
};

}  // namespace peftrun
