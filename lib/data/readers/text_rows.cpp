#include "data/readers/text_rows.hpp"

#include <utility>

namespace peftrun {

TextRows::TextRows(const fs::path& path, const std::string& field, const ReadOptions& options)
    : text_(path, options.encoding),
      start_("{" + json_string(field) + ":"),
      sample_by_(options.sample_by.empty() ? "line" : options.sample_by),
      keep_linebreaks_(options.keep_linebreaks) {}

std::optional<RawRow> TextRows::next() {
  while (!text_.peek().empty()) {
    if (sample_by_ == "line") text_.skip_blank_lines();
    const int64_t line = text_.line();
    std::string row;
    if (sample_by_ == "line") {
      row = text_.next_line(keep_linebreaks_).value_or("");
    } else if (sample_by_ == "paragraph") {
      row = next_paragraph();
    } else {
      row = text_.take_row([](std::string_view) { return std::optional<size_t>(); },
                           "split the file, or set `sample_by` to paragraph");
    }
    row.erase(0, row.size() - without_byte_order_marks(row).size());
    if (!is_blank(row)) return RawRow{line, start_ + json_string(row) + "}"};
  }
  return std::nullopt;
}

// Up to the next two line feeds in a row, which are dropped. A third starts the next paragraph.
std::string TextRows::next_paragraph() {
  bool after_line_feed = false;
  const auto find_end = [&](std::string_view bytes) -> std::optional<size_t> {
    if (std::exchange(after_line_feed, bytes.ends_with('\n')) && bytes.starts_with('\n')) return 1;
    const size_t end = bytes.find("\n\n");
    return end == std::string_view::npos ? std::nullopt : std::optional(end + 2);
  };
  std::string paragraph = text_.take_row(find_end, "split it with blank lines, or set `sample_by` to line");
  if (paragraph.ends_with("\n\n")) paragraph.resize(paragraph.size() - 2);
  return paragraph;
}

}  // namespace peftrun
