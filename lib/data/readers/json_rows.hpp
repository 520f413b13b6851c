#pragma once

#include "data/readers/raw_row.hpp"
#include "data/readers/read_options.hpp"
#include "data/readers/text_stream.hpp"

namespace peftrun {

// JSON objects one after another, on a line each or spread over many, bare or as the items of arrays. It only
// finds where each ends, so an array of any size is streamed. Whatever is no object also becomes a row, for
// the parser to refuse.
class JsonRows final : public RowStream {
 public:
  // With a field in `options`, the file is one object, and the rows are the items of that member. One that is
  // a string becomes the member `text_field` of a row.
  JsonRows(const fs::path& path, const std::string& text_field, const ReadOptions& options);

  std::optional<RawRow> next() override;
  double share_read() const override { return text_.share_read(); }

 private:
  void enter_field(const std::string& field);
  bool find_row();
  std::string read_value();
  void check_first_line(std::string_view json, int64_t line) const;

  TextStream text_;
  std::string text_key_;  // As JSON; empty unless the rows are in a field.
  int64_t rows_ = 0;
  size_t indent_ = 0;       // The bytes passed over on this line, before the row.
  int64_t array_line_ = 0;  // Where the open array starts; 0 outside one.
};

}  // namespace peftrun
